import { mkdir, rm, stat } from 'node:fs/promises'
import { dirname, join, relative } from 'node:path'
import { listFolder } from '../../../artifacts/archive/file-list.js'
import { readManifest } from '../../../artifacts/archive/manifest.js'
import { copyFiles } from '../../../artifacts/archive/write.js'
import { holdsOnnx } from '../../../artifacts/onnx/model-files.js'
import { sum } from '../../../base/core/numbers.js'
import { formatBytes } from '../../../base/formats/messages.js'
import { meanOf, rounded } from '../../../base/measure/statistics.js'
import { weightFilesOf } from '../layout.js'
import { parsedOrText, runExample } from '../model-calls.js'
import { runPythonTool } from '../python-tools.js'
import type { Quantization } from '../record.js'
import { differenceOf } from '../response-checks.js'
import { rejection, type Stage, type StageContext } from '../stage.js'

export const quantizeStage: Stage = async (work) => {
  const { deployment, stage } = work
  const { spec, facts, archive } = deployment
  if (spec.quantize === undefined || facts === undefined) return { skipped: 'Not asked for' }
  const { mode, tolerance } = spec.quantize
  const quantization = (archive && facts.quantization) ?? {
    mode,
    ...(await quantize(mode, work)),
    ...(await compare(work)),
  }
  const { bytesBefore, bytesAfter, maxDifference } = quantization
  deployment.facts = { ...facts, quantization }
  stage.result = { ...quantization, tolerance, reused: archive !== undefined }
  if (!(maxDifference <= tolerance)) {
    throw rejection(
      `In ${mode}, an answer differs from the original's by ${maxDifference}, over the tolerance (${tolerance}). Raise it, or choose another mode.`,
    )
  }
  const sizes = `${formatBytes(bytesBefore)} to ${formatBytes(bytesAfter)}`
  return `${mode}, ${sizes}; answers differ by at most ${maxDifference}${archive ? ' (already stored)' : ''}`
}

async function quantize(
  mode: string,
  { folders: { fetched, quantized }, stage, python, signal }: StageContext,
): Promise<Pick<Quantization, 'bytesBefore' | 'bytesAfter'>> {
  const name = (await readManifest(fetched))?.serializedFile
  if (name === undefined || !(await holdsOnnx(join(fetched, name))))
    throw rejection(
      'Only ONNX weights can be quantized, and this model has none. Remove "quantize".',
    )
  const weights = await weightFilesOf(join(fetched, name))
  await rm(quantized, { recursive: true, force: true })
  await copyFiles(
    [...(await listFolder(fetched))].filter(([, path]) => !weights.includes(path)),
    quantized,
    signal,
  )
  for (const source of weights.filter(
    (path, position) => position === 0 || path.endsWith('.onnx'),
  )) {
    const output = join(quantized, relative(fetched, source))
    stage.summary = `Quantizing ${relative(fetched, source)} to ${mode}`
    await mkdir(dirname(output), { recursive: true })
    await runPythonTool(python, 'quantize', { mode, source, output }, signal)
  }
  return {
    bytesBefore: await bytesOf(weights),
    bytesAfter: await bytesOf(await weightFilesOf(join(quantized, name))),
  }
}

async function bytesOf(paths: readonly string[]): Promise<number> {
  return sum(await Promise.all(paths.map(async (path) => (await stat(path)).size)))
}

/** Through the handler, since its answers are what clients would see change. */
async function compare(
  work: StageContext,
): Promise<Pick<Quantization, 'samples' | 'meanDifference' | 'maxDifference'>> {
  const { contender, folders, stage, signal } = work
  const samples = (await work.examples('samples')) ?? []
  const answersOf = (folder: string, who: string): Promise<unknown[]> =>
    contender.inProcess(folder, async (servable) => {
      const answers: unknown[] = []
      for (const sample of samples) {
        stage.summary = `${who}: sample ${answers.length + 1} of ${samples.length}`
        answers.push(parsedOrText((await runExample(servable, sample, who, signal)).text))
      }
      return answers
    })
  const before = await answersOf(folders.fetched, 'The original')
  const after = await answersOf(folders.quantized, 'The quantized model')
  const differences = before.map((answer, position) => differenceOf(answer, after[position]))
  const [mean, max] = [meanOf(differences), differences.reduce((most, it) => Math.max(most, it))]
  return {
    samples: samples.length,
    meanDifference: rounded(mean, 6),
    maxDifference: rounded(max, 6),
  }
}
