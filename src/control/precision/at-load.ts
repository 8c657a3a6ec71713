// `precision: int8`: swaps a model's graph for a quantized one, which is made once and checked against it.
import { createHash } from 'node:crypto'
import { readFile, rm, writeFile } from 'node:fs/promises'
import { basename, join, resolve } from 'node:path'
import { holdsOnnx } from '../../artifacts/onnx/model-files.js'
import { quantizerVersion } from '../../artifacts/onnx/quantize/job.js'
import { HubCache } from '../../artifacts/sources/hub/hub-cache.js'
import { listSideFiles } from '../../artifacts/sources/side-files.js'
import { unlessAborted } from '../../base/core/clock.js'
import { ServeError } from '../../base/core/errors.js'
import { type Progress, withProgress } from '../../base/core/progress.js'
import type { ModelSpec } from '../../base/core/servable.js'
import { preview } from '../../base/formats/messages.js'
import { isInside } from '../../base/formats/paths.js'
import { findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { sha256Of, statIfPresent } from '../../base/system/files.js'
import type { ModelEnvironment } from '../../serving/models/backend.js'
import { chooseHandler } from '../../serving/models/handler-choice.js'
import { prepareVersion } from '../../serving/models/served-model.js'
import { type Example, exampleOf, examplesAt } from '../deploy/examples.js'
import { weightFilesOf } from '../deploy/layout.js'
import { measureFor } from './agreement.js'
import { quantizeToInt8, responsesOf } from './int8.js'
import { textSamplesFor } from './text-samples.js'

/** From the command line. They outrank the model's config. */
export interface PrecisionFlags {
  readonly precision?: string | undefined
  readonly samples?: string | undefined
}

export interface PrecisionContext extends PrecisionFlags {
  readonly environment: ModelEnvironment
  readonly signal: AbortSignal
  onProgress(progress: Progress): void
}

/** Beside the quantized graph. */
const agreementFile = 'agreement.json'
/** More would make the first load slow, for little gain. */
const maxSamples = 256

export async function applyPrecision(
  given: ModelSpec,
  context: PrecisionContext,
): Promise<ModelSpec> {
  if (!(await wantsInt8(given, context))) return given
  const spec = onCpu(given)
  const { files, settings } = spec
  const handler = findBuiltInHandler(spec.handler)
  const samples = await samplesFor(spec, context)
  const measure = measureFor(handler)
  const weights = await weightFilesOf(files.modelFile)
  const within = (folder: string): ModelSpec => ({
    ...spec,
    files: { ...files, modelFile: join(folder, basename(files.modelFile ?? '')) },
  })

  async function quantize(output: string, report: (share: number) => void): Promise<void> {
    const scratch = await context.environment.scratch.makeFolder()
    const inputs = join(scratch, 'inputs')
    const part = (from: number, to: number) => (share: number) => report(from + (to - from) * share)
    try {
      const before = await respond(
        { ...spec, recordsInputsIn: inputs },
        samples,
        part(0, 0.3),
        context,
      )
      await quantizeToInt8(weights, { inputs, output }, part(0.3, 0.8), context.signal)
      const after = await respond(within(output), samples, part(0.8, 1), context)
      const pairs = before.map((response, at) => [response, after[at]] as const)
      const found = { agreement: measure.of(pairs), remark: measure.remark?.(pairs) ?? '' }
      await writeFile(join(output, agreementFile), JSON.stringify(found), { flush: true })
    } finally {
      await rm(scratch, { recursive: true, force: true })
    }
  }

  const digest = await digestOf(spec, weights, samples, context)
  const folder = await new HubCache(process.env).folder('quantized', digest, (output) =>
    withProgress(context.onProgress, 'quantize', spec.name, (report) => quantize(output, report)),
  )
  const found = JSON.parse(await readFile(join(folder, agreementFile), 'utf8'))
  const agreement = Number(found.agreement)
  const floor = settings.minAgreement ?? measure.floor
  const shown = (Math.floor(agreement * 1e4) / 1e4).toFixed(4)
  const finding = `In int8, on ${samples.length} samples, ${measure.name} is ${shown}`
  if (!(agreement >= floor)) {
    throw new ServeError(
      'INVALID_MODEL',
      `${finding}, which is under the floor of ${floor}`,
      'Serve it in float32, give --samples that are more like its requests, or lower minAgreement in model-config.yaml.',
    )
  }
  context.environment
    .loggerFor(spec.name, files.version)
    .info(`${finding}${found.remark}. The floor is ${floor}.`)
  return within(folder)
}

/** A handler of the user's may have had a `precision` key of its own before the server did. */
async function wantsInt8(spec: ModelSpec, context: PrecisionContext): Promise<boolean> {
  const { files, settings } = spec
  const precision = context.precision ?? settings.precision
  if (precision === 'float32' || spec.functionName !== undefined) return false
  const { kind } = chooseHandler(spec, context.environment.python.defaultHandler)
  const canApply = kind !== 'python' && files.modelFile && (await holdsOnnx(files.modelFile))
  if (precision === 'int8' && canApply) return true
  if (context.precision === undefined && kind !== 'built-in') {
    const logger = context.environment.loggerFor(spec.name, files.version)
    logger.info(`precision is ${preview(precision)}, which is left to the handler.`)
    return false
  }
  if (precision !== 'int8')
    throw new ServeError(
      'INVALID_CONFIG',
      `precision must be float32 or int8, not ${preview(precision)}`,
    )
  throw new ServeError(
    'INVALID_CONFIG',
    '--precision int8 needs an ONNX model, and a handler that is built in or in JavaScript',
    'For a Python handler, quantize the model with `ortserve deploy`.',
  )
}

/** The runtime's GPU providers would hand the int8 operators back to the CPU, one at a time. */
function onCpu(spec: ModelSpec): ModelSpec {
  const { deviceType, deviceIds, executionProviders = [] } = spec.settings
  if (deviceType === 'gpu' || deviceIds || executionProviders.some((it) => it !== 'cpu')) {
    const fix = "Remove one of the two from the model's settings."
    throw new ServeError(
      'INVALID_CONFIG',
      'int8 runs on the CPU, but the model asks for a GPU',
      fix,
    )
  }
  return { ...spec, settings: { ...spec.settings, precision: 'int8', deviceType: 'cpu' } }
}

async function samplesFor(spec: ModelSpec, context: PrecisionContext): Promise<Example[]> {
  const { files, settings } = spec
  const own = settings.precisionSamples && resolve(files.directory, settings.precisionSamples)
  const path = context.samples ?? own
  if (path === undefined) {
    const bodies = textSamplesFor(findBuiltInHandler(spec.handler))
    if (bodies) return bodies.map((body, at) => exampleOf(body, `built-in sample ${at + 1}`))
    throw new ServeError(
      'INVALID_CONFIG',
      'int8 needs sample requests, to calibrate this model on and to check it with',
      'Put 32 or more typical ones, such as images, in a folder. Name it with --samples, or as precisionSamples in model-config.yaml.',
    )
  }
  const isAllowed = context.samples !== undefined || isInside(files.directory, path)
  const all = isAllowed && (await statIfPresent(path)) ? await examplesAt(path) : []
  if (all.length === 0) {
    throw new ServeError(
      'INVALID_CONFIG',
      `There are no samples at ${context.samples ?? `${settings.precisionSamples}, in the model's folder`}`,
      'Name a folder with a file for each request, or a .txt or .jsonl file with a line for each.',
    )
  }
  // Spread out, since a data set is often sorted by class.
  const step = Math.ceil(all.length / maxSamples)
  return all.filter((_, at) => at % step === 0)
}

/** Of all that the quantized graph depends on. A handler's own code is left out, for quick reloads. */
async function digestOf(
  { files, handler, settings }: ModelSpec,
  weights: readonly string[],
  samples: readonly Example[],
  { signal }: PrecisionContext,
): Promise<string> {
  const hash = createHash('sha256')
  hash.update(
    JSON.stringify([
      quantizerVersion,
      handler,
      settings.document.handler,
      weights.map((it) => basename(it)),
    ]),
  )
  const sideFiles = [...(await listSideFiles(files.directory))].filter(
    ([name]) => !/\.ya?ml$/i.test(name),
  )
  for (const path of [...weights, ...sideFiles.sort().map(([, it]) => it)])
    hash.update(await sha256Of(path, signal))
  for (const { read } of samples) hash.update(await read())
  return hash.digest('hex')
}

/** In a process, so that a crash costs only that. */
async function respond(
  spec: ModelSpec,
  samples: readonly Example[],
  report: (share: number) => void,
  { environment, signal }: PrecisionContext,
): Promise<unknown[]> {
  const prepared = await prepareVersion(environment, {
    ...spec,
    files: { ...spec.files, release: async () => {} },
    settings: { ...spec.settings, isolation: 'process', workers: { minWorkers: 1, maxWorkers: 1 } },
    initialWorkers: undefined,
  })
  const model = prepared.create()
  try {
    await unlessAborted(model.start(), signal)
    const inputs = spec.recordsInputsIn
    const who = inputs === undefined ? 'The quantized model' : 'The original'
    return await responsesOf(model, samples, who, { signal, report, inputs })
  } finally {
    await model.close(false)
  }
}
