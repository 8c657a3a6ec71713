import { findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { ProcessWorker, ThreadWorker } from '../workers/node-worker.js'
import type { Backend, KitOrder } from './backend.js'
import { planDevices } from './device-plan.js'
import { builtInHandlerFile, compileHandler } from './handler-file.js'
import { inspectGenerator, inspectModelFile } from './model-file.js'

/** For a handler in JavaScript or TypeScript. Without a `source`, it is a built-in one. */
export async function onnxKit(order: KitOrder, source: string | undefined): Promise<Backend> {
  const { spec, decodeBodies, maxResponseBytes, hiddenVariables } = order
  const { name, files, settings, functionName } = spec
  const isBuiltInHandler = source === undefined
  const builtIn = isBuiltInHandler ? findBuiltInHandler(spec.handler) : undefined
  // A user's handler may keep anything in its serialized file; only ONNX gets a session.
  const modelFile =
    isBuiltInHandler || /\.onnx$/i.test(files.modelFile ?? '') ? files.modelFile : undefined
  const generates = builtIn?.output === 'generated-text'
  const { file, generator } =
    generates && modelFile !== undefined
      ? await inspectGenerator(modelFile)
      : { file: await inspectModelFile(modelFile), generator: undefined }
  const devices = planDevices(settings, order.gpus, order.numberOfGpu)
  warnOfIdleKeys(order)
  const handlerFile = isBuiltInHandler
    ? builtInHandlerFile(spec.handler)
    : await compileHandler(source, order.scratch)
  const forEveryWorker = {
    modelName: name,
    modelVersion: files.version,
    modelDir: files.directory,
    modelFile,
    generator,
    handlerFile: handlerFile.path,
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
    file,
    devices,
    release: handlerFile.release,
    createWorker(forThisWorker, hooks, logger) {
      const own = { ...forEveryWorker, ...forThisWorker }
      const options = { spec: own, logger, hiddenVariables, ...hooks }
      return settings.isolation === 'process'
        ? new ProcessWorker(options, settings.maxWorkerBytes)
        : new ThreadWorker(options)
    },
  }
}

function warnOfIdleKeys({ spec: { settings }, logger }: KitOrder): void {
  if (settings.maxWorkerBytes !== undefined && settings.isolation === 'thread') {
    logger.warn('maxWorkerMemory has no effect on threads. Add "isolation: process".')
  }
  for (const key of ['continuousBatching', 'asyncCommunication', 'useVenv'] as const) {
    if (settings[key]) logger.warn(`${key} has no effect, since the handler is not in Python.`)
  }
}
