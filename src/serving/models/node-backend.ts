import { randomUUID } from 'node:crypto'
import { existsSync, statSync } from 'node:fs'
import { rm, stat } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { generatorPartsOf, readOutline } from '../../artifacts/onnx/model-files.js'
import { int8Mark } from '../../artifacts/onnx/quantize/job.js'
import { userCacheFolder } from '../../artifacts/sources/hub/hub-environment.js'
import { sum } from '../../base/core/collections.js'
import { type ModelSettings, maxRowsOf } from '../../base/core/model-settings.js'
import { findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { bundlePath } from '../../base/system/package.js'
import { canShareSession, type GeneratorFiles, type GpuSpec } from '../../runtime/wire/messages.js'
import type { Placement } from '../hosts/hosts.js'
import { PooledWorker, ThreadWorker } from '../workers/hosted-worker.js'
import { ProcessWorker } from '../workers/process-worker.js'
import { WorkerPair } from '../workers/worker-pair.js'
import type { Backend, LaunchOptions, ModelContext } from './backend.js'
import { planDevices } from './devices.js'
import { heavyBytes } from './worker-plan.js'

/** Below this, a host of its own would cost a model more than its weights, and it reloads in a moment. */
const maxSharingBytes = 32 * 2 ** 20
/** A convolutional model of 1 MB is already 8% slower without an arena. */
const minArenaBytes = 64 * 2 ** 10
/** Few enough to cost one client little, and enough to keep a GPU busy. */
const defaultFixedRows = 8

let nextInstance = 1

/** For a handler in JavaScript or TypeScript. Without a `source`, it is a built-in one. */
export async function createNodeBackend(
  context: ModelContext,
  source: string | undefined,
): Promise<Backend> {
  const { spec, decodeBodies, maxResponseBytes, hiddenVariables, hosts, clock } = context
  const { name, files, settings, functionName } = spec
  const isBuiltInHandler = source === undefined
  const builtIn = isBuiltInHandler ? findBuiltInHandler(spec.handler) : undefined
  // A user's handler may keep anything in its serialized file; only ONNX gets a session.
  const modelFile =
    isBuiltInHandler || /\.onnx$/i.test(files.modelFile ?? '') ? files.modelFile : undefined
  const generates = builtIn?.output === 'generated-text'
  const generator = generates && modelFile ? generatorGraphs(modelFile) : undefined
  // A speech model's handler opens its other graphs itself, but their weights count too.
  const parts = builtIn?.input === 'audio' && modelFile ? generatorGraphs(modelFile) : generator
  const graphs = parts ? [parts.decoder, parts.firstDecoder, parts.encoder] : [modelFile]
  const inspected = await Promise.all(graphs.map(inspectGraph))
  const devices = planDevices(settings, context.gpus, context.numberOfGpu)
  warnOfUnusedKeys(context)
  const compiled = isBuiltInHandler ? undefined : await compileHandler(source, context)
  const weightBytes = sum(inspected.map((it) => it.weightBytes))
  const mayUseGpu = devices.some((it) => it.name !== 'cpu')
  const forEveryWorker = {
    modelName: name,
    modelVersion: files.version,
    modelDir: files.directory,
    modelFile,
    generator: generator && { ...generator, ...(inspected[0] as GraphInfo) },
    handlerFile: compiled?.path ?? builtInHandlerPath(spec.handler),
    functionName,
    isBuiltInHandler,
    takesTensors: builtIn?.input === 'tensors',
    config: settings.document,
    decodeBodies,
    maxResponseBytes,
    maxListBytes: builtIn?.input === 'text' ? settings.jobQueueBytes : undefined,
    usesArena: weightBytes >= minArenaBytes,
    mayOverflow: inspected.some((it) => it.isInt8),
    recordsInputsIn: spec.recordsInputsIn,
    gpu: gpuSpecOf(settings, isBuiltInHandler),
  }
  // Only a model that can be run again shares a host, since any of them can crash it.
  const isRepeatable =
    isBuiltInHandler &&
    !generates &&
    settings.sequences === undefined &&
    settings.isolation === 'host'
  const mayShareHost =
    isRepeatable && weightBytes < maxSharingBytes && settings.maxWorkerBytes === undefined
  const sharedGroup = mayUseGpu ? 'shared, on the GPU' : 'shared'
  const placement: Placement = {
    model: `${name} ${files.version}`,
    id: randomUUID(),
    isInServer: settings.isolation === 'thread',
    group: mayShareHost
      ? sharedGroup
      : functionName && `functions of ${files.directory} ${files.loadId}`,
    maxWorkerBytes: settings.maxWorkerBytes,
    decodesImages: builtIn?.input === 'image',
    logger: context.logger,
  }
  // The other handlers read files as they load, and those may have changed by the time a thread is added.
  const isPooled = mayShareHost && forEveryWorker.takesTensors && devices.every(canShareSession)
  const isSmall = forEveryWorker.takesTensors && weightBytes < heavyBytes
  const mayPoll = isPooled && context.cpuBudget.limits.cpus > 1
  const ownKind = functionName === undefined ? 'own' : 'function'
  return {
    handlerKind: isBuiltInHandler ? 'built-in' : ownKind,
    generates,
    weightBytes,
    sharesSessionOn: (provider) =>
      modelFile !== undefined && settings.isolation !== 'process' && canShareSession(provider),
    isSmall,
    devices,
    release: async () => compiled?.release(),
    createWorker({ isAloneOnDevice, ...launch }, hooks, logger) {
      // A file that has been replaced gets a new session, as its labels and tokenizer are read anew.
      const changedAt = modelFile && statSync(modelFile, { throwIfNoEntry: false })?.mtimeMs
      const sessionKey = `${placement.id} ${changedAt}`
      const create = (differences?: Partial<LaunchOptions>) => {
        const own = { ...launch, ...differences, sessionKey, mayPoll, instance: nextInstance++ }
        const options = { spec: { ...forEveryWorker, ...own }, logger, hiddenVariables, ...hooks }
        if (settings.isolation === 'process')
          return new ProcessWorker(options, settings.maxWorkerBytes)
        const hosted = {
          ...options,
          host: hosts.hostFor(placement),
          model: placement.model,
          clock,
          isRepeatable,
        }
        return isPooled ? new PooledWorker(hosted) : new ThreadWorker(hosted)
      }
      if (!isRepeatable || !isAloneOnDevice || isSmall) return create()
      return new WorkerPair(create(), ({ provider }) =>
        provider.name !== 'cpu' && canShareSession(provider)
          ? create({ providers: [provider], checkJoining: false })
          : undefined,
      )
    },
  }
}

function gpuSpecOf(settings: ModelSettings, isBuiltInHandler: boolean): GpuSpec {
  const { allowTf32, cudnnConvAlgoSearch, maxGpuMemory, tensorrtMinShapes, tensorrtMaxShapes } =
    settings
  const { joinRequests, batchSize = isBuiltInHandler ? defaultFixedRows : 1 } = settings
  const maxRows = maxRowsOf(settings)
  const joinedRows = joinRequests === 'never' ? 1 : Math.min(batchSize, maxRows)
  // A user's handler that gets no batches may well make runs of one size itself.
  const { fixedBatchRows = isBuiltInHandler || joinedRows > 1 ? joinedRows : 0 } = settings
  return {
    allowTf32,
    cudnnConvAlgoSearch,
    maxGpuMemory,
    tensorrtMinShapes,
    tensorrtMaxShapes,
    fixedRows: fixedBatchRows || undefined,
    joinsAlways: joinRequests === 'always',
    maxRows,
    engineCache: join(userCacheFolder(process.env), 'ortserve', 'tensorrt'),
  }
}

function warnOfUnusedKeys({ spec: { settings }, logger }: ModelContext): void {
  if (settings.maxWorkerBytes !== undefined && settings.isolation === 'thread') {
    logger.warn('maxWorkerMemory has no effect with "isolation: thread".')
  }
  for (const key of ['continuousBatching', 'asyncCommunication', 'useVenv'] as const) {
    if (settings[key]) logger.warn(`${key} has no effect, since the handler is not in Python.`)
  }
}

export function builtInHandlerPath(name: string): string {
  return bundlePath(`handlers/${name}/handler.js`)
}

async function compileHandler(source: string, { scratch, spec }: ModelContext) {
  const { bundleHandler } = await import('./handler-bundle.js')
  const folder = await scratch.makeFolder()
  const release = (): Promise<void> => rm(folder, { recursive: true, force: true })
  const path = join(folder, 'handler.mjs')
  try {
    await bundleHandler(source, path, spec.files)
  } catch (error) {
    await release()
    throw error
  }
  return { path, release }
}

/** The graphs that go with a generator's file. */
function generatorGraphs(modelFile: string): Omit<GeneratorFiles, keyof GraphInfo> {
  const alone = { decoder: modelFile, firstDecoder: undefined, encoder: undefined }
  return generatorPartsOf(modelFile, existsSync) ?? alone
}

type GraphInfo = Pick<GeneratorFiles, 'weightBytes' | 'hasGroupedAttention'> & { isInt8?: boolean }

/** What can be known of a graph before any worker loads it. */
async function inspectGraph(path: string | undefined): Promise<GraphInfo> {
  if (path === undefined) return { weightBytes: 0, hasGroupedAttention: false }
  const { operators, externalFiles, metadata } = await readOutline(path)
  const files = [path, ...externalFiles.map((name) => join(dirname(path), name))]
  const sizes = await Promise.all(files.map(async (file) => (await stat(file)).size))
  return {
    weightBytes: sum(sizes),
    hasGroupedAttention: operators.has('GroupQueryAttention'),
    isInt8: int8Mark[0] in metadata,
  }
}
