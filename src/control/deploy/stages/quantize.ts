// The stage that quantizes the weights, and checks how far that moves the responses.
import { mkdir, rm, stat } from 'node:fs/promises'
import { dirname, join, relative } from 'node:path'
import { listFolder } from '../../../artifacts/archive/file-list.js'
import { readManifest } from '../../../artifacts/archive/manifest.js'
import { copyFiles } from '../../../artifacts/archive/write.js'
import { runPythonTool } from '../../../artifacts/convert/python-tools.js'
import { holdsOnnx } from '../../../artifacts/onnx/model-files.js'
import { sum } from '../../../base/core/collections.js'
import { formatBytes } from '../../../base/formats/messages.js'
import { meanOf, rounded } from '../../../base/telemetry/load-test.js'
import { weightFilesOf } from '../layout.js'
import { parsedOrText, runExample } from '../model-calls.js'
import type { Quantization } from '../record.js'
import { differenceOf } from '../response-checks.js'
import { rejection, type Stage, type StageContext } from '../stage.js'

export const quantizeStage: Stage = async (context) => {
  const { deployment, stage } = context
  const { spec, facts, archive } = deployment
  if (spec.quantize === undefined || facts === undefined) return { skipped: 'Not asked for' }
  const { mode, tolerance } = spec.quantize
  const quantization = (archive && facts.quantization) ?? {
    mode,
    ...(await quantize(mode, context)),
    ...(await compare(context)),
  }
  const { bytesBefore, bytesAfter, maxDifference } = quantization
  deployment.facts = { ...facts, quantization }
  stage.result = { ...quantization, tolerance, reused: archive !== undefined }
  if (!(maxDifference <= tolerance)) {
    throw rejection(
      `In ${mode}, a response differs from the original's by ${maxDifference}, over the tolerance (${tolerance}). Raise it, or choose another mode.`,
    )
  }
  const sizes = `${formatBytes(bytesBefore)} to ${formatBytes(bytesAfter)}`
  return `${mode}, ${sizes}; responses differ by at most ${maxDifference}${archive ? ' (already stored)' : ''}`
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

/** Through the handler, since its responses are what clients would see change. */
async function compare(
  context: StageContext,
): Promise<Pick<Quantization, 'samples' | 'meanDifference' | 'maxDifference'>> {
  const { staged, folders, stage, signal } = context
  const samples = (await context.examples('samples')) ?? []
  const responsesOf = (folder: string, who: string): Promise<unknown[]> =>
    staged.inProcess(folder, async (servable) => {
      const responses: unknown[] = []
      for (const sample of samples) {
        stage.summary = `${who}: sample ${responses.length + 1} of ${samples.length}`
        responses.push(parsedOrText((await runExample(servable, sample, who, signal)).text))
      }
      return responses
    })
  const before = await responsesOf(folders.fetched, 'The original')
  const after = await responsesOf(folders.quantized, 'The quantized model')
  const differences = before.map((response, position) => differenceOf(response, after[position]))
  const [mean, max] = [meanOf(differences), differences.reduce((max, it) => Math.max(max, it))]
  return {
    samples: samples.length,
    meanDifference: rounded(mean, 6),
    maxDifference: rounded(max, 6),
  }
}
