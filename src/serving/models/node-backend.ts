import { existsSync } from 'node:fs'
import { rm, stat } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { generatorPartsOf, readOutline } from '../../artifacts/onnx/model-files.js'
import { sum } from '../../base/core/collections.js'
import type { Scratch } from '../../base/core/model-package.js'
import { findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { bundlePath } from '../../base/system/package.js'
import type { GeneratorFiles } from '../../runtime/wire/messages.js'
import { ProcessWorker, ThreadWorker } from '../workers/node-worker.js'
import type { Backend, ModelContext } from './backend.js'
import { planDevices } from './devices.js'

/** For a handler in JavaScript or TypeScript. Without a `source`, it is a built-in one. */
export async function createNodeBackend(
  context: ModelContext,
  source: string | undefined,
): Promise<Backend> {
  const { spec, decodeBodies, maxResponseBytes, hiddenVariables } = context
  const { name, files, settings, functionName } = spec
  const isBuiltInHandler = source === undefined
  const builtIn = isBuiltInHandler ? findBuiltInHandler(spec.handler) : undefined
  // A user's handler may keep anything in its serialized file; only ONNX gets a session.
  const modelFile =
    isBuiltInHandler || /\.onnx$/i.test(files.modelFile ?? '') ? files.modelFile : undefined
  const generates = builtIn?.output === 'generated-text'
  const generator = generates && modelFile ? generatorGraphs(modelFile) : undefined
  const graphs = generator
    ? [generator.decoder, generator.firstDecoder, generator.encoder]
    : [modelFile]
  const inspected = await Promise.all(graphs.map(inspectGraph))
  const devices = planDevices(settings, context.gpus, context.numberOfGpu)
  warnOfUnusedKeys(context)
  const compiled = isBuiltInHandler ? undefined : await compileHandler(source, context.scratch)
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
  }
  const ownKind = functionName === undefined ? 'own' : 'function'
  return {
    handlerKind: isBuiltInHandler ? 'built-in' : ownKind,
    generates,
    weightBytes: sum(inspected.map((it) => it.weightBytes)),
    devices,
    release: async () => compiled?.release(),
    createWorker(launch, hooks, logger) {
      const options = { spec: { ...forEveryWorker, ...launch }, logger, hiddenVariables, ...hooks }
      return settings.isolation === 'process'
        ? new ProcessWorker(options, settings.maxWorkerBytes)
        : new ThreadWorker(options)
    },
  }
}

function warnOfUnusedKeys({ spec: { settings }, logger }: ModelContext): void {
  if (settings.maxWorkerBytes !== undefined && settings.isolation === 'thread') {
    logger.warn('maxWorkerMemory has no effect on threads. Add "isolation: process".')
  }
  for (const key of ['continuousBatching', 'asyncCommunication', 'useVenv'] as const) {
    if (settings[key]) logger.warn(`${key} has no effect, since the handler is not in Python.`)
  }
}

export function builtInHandlerPath(name: string): string {
  return bundlePath(`handlers/${name}/handler.js`)
}

async function compileHandler(source: string, scratch: Scratch) {
  const { bundleHandler } = await import('./handler-bundle.js')
  const folder = await scratch.makeFolder()
  const release = (): Promise<void> => rm(folder, { recursive: true, force: true })
  const path = join(folder, 'handler.mjs')
  try {
    await bundleHandler(source, path)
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

type GraphInfo = Pick<GeneratorFiles, 'weightBytes' | 'hasGroupedAttention'>

/** What can be known of a graph before any worker loads it. */
async function inspectGraph(path: string | undefined): Promise<GraphInfo> {
  if (path === undefined) return { weightBytes: 0, hasGroupedAttention: false }
  const { operators, externalFiles } = await readOutline(path)
  const files = [path, ...externalFiles.map((name) => join(dirname(path), name))]
  const sizes = await Promise.all(files.map(async (file) => (await stat(file)).size))
  return { weightBytes: sum(sizes), hasGroupedAttention: operators.has('GroupQueryAttention') }
}
