// The stage that quantizes the weights, and checks how far that moves the responses.
import { mkdir, rm, stat } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { listFolder } from '../../../artifacts/archive/file-list.js'
import { readManifest } from '../../../artifacts/archive/manifest.js'
import { copyFiles } from '../../../artifacts/archive/write.js'
import { runPythonTool } from '../../../artifacts/convert/python-tools.js'
import { holdsOnnx } from '../../../artifacts/onnx/model-files.js'
import { sum } from '../../../base/core/collections.js'
import { formatBytes } from '../../../base/formats/messages.js'
import { meanOf, rounded } from '../../../base/telemetry/load-test.js'
import { graphsAmong, quantizeToInt8, responsesOf } from '../../precision/int8.js'
import { weightFilesOf } from '../layout.js'
import type { Quantization } from '../record.js'
import { differenceOf } from '../response-checks.js'
import { rejection, type Stage, type StageContext } from '../stage.js'

export const quantizeStage: Stage = async (context) => {
  const { deployment, stage } = context
  const { spec, facts, archive } = deployment
  if (spec.quantize === undefined || facts === undefined) return { skipped: 'Not asked for' }
  const { mode, tolerance } = spec.quantize
  const quantization = (archive && facts.quantization) ?? (await quantizeAndCompare(mode, context))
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

/** It compares through the handler, since its responses are what clients would see change. */
async function quantizeAndCompare(
  mode: Quantization['mode'],
  context: StageContext,
): Promise<Quantization> {
  const { staged, folders, stage, python, signal } = context
  const { fetched, quantized } = folders
  const name = (await readManifest(fetched))?.serializedFile
  if (name === undefined || !(await holdsOnnx(join(fetched, name))))
    throw rejection(
      'Only ONNX weights can be quantized, and this model has none. Remove "quantize".',
    )
  const samples = (await context.examples('samples')) ?? []
  const reporter = (what: string) => (share: number) => {
    stage.summary = `${what}: ${Math.floor(share * 100)}%`
  }
  const respond = (folder: string, who: string, inputs?: string): Promise<unknown[]> =>
    staged.inProcess(
      folder,
      (model) => responsesOf(model, samples, who, { signal, report: reporter(who), inputs }),
      inputs,
    )
  const weights = await weightFilesOf(join(fetched, name))
  const [inputs, output] = [join(folders.root, 'inputs'), dirname(join(quantized, name))]
  for (const folder of [quantized, inputs, `${inputs}.paused`])
    await rm(folder, { recursive: true, force: true })
  const others = [...(await listFolder(fetched))].filter(([, path]) => !weights.includes(path))
  await copyFiles(others, quantized, signal)
  await mkdir(output, { recursive: true })

  const before = await respond(fetched, 'The original', mode === 'int8' ? inputs : undefined)
  stage.summary = `Quantizing to ${mode}`
  if (mode === 'int8')
    await quantizeToInt8(weights, { inputs, output }, reporter(stage.summary), signal)
  for (const source of mode === 'int8' ? [] : graphsAmong(weights)) {
    const args = { mode, source, output: join(output, basename(source)) }
    await runPythonTool(python, 'quantize', args, signal)
  }
  const after = await respond(quantized, 'The quantized model')
  const differences = before.map((response, position) => differenceOf(response, after[position]))
  return {
    mode,
    bytesBefore: await bytesOf(weights),
    bytesAfter: await bytesOf(await weightFilesOf(join(quantized, name))),
    samples: samples.length,
    meanDifference: rounded(meanOf(differences), 6),
    maxDifference: rounded(
      differences.reduce((max, it) => Math.max(max, it)),
      6,
    ),
  }
}

async function bytesOf(paths: readonly string[]): Promise<number> {
  return sum(await Promise.all(paths.map(async (path) => (await stat(path)).size)))
}
