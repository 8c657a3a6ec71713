import { basename } from 'node:path'
import type { Clock } from '../core/clock.js'
import { ServeError } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { Scratch } from '../core/model-package.js'
import type { ModelSettings } from '../core/model-settings.js'
import type { ObserveModel } from '../core/observer.js'
import type { PythonSettings } from '../core/python.js'
import type { CloseReason, ModelLoader, ModelSpec } from '../core/servable.js'
import type { GpuInventory } from '../system/gpus.js'
import { ProcessWorker } from '../workers/process-worker.js'
import { ThreadWorker } from '../workers/thread-worker.js'
import type { Worker, WorkerOptions } from '../workers/worker.js'
import type { Budget } from './budget.js'
import { planDevices } from './device-plan.js'
import { isBuiltInHandler, prepareHandler } from './handler-file.js'
import { inspectModelFile } from './model-file.js'
import { ServedModel } from './served-model.js'
import type { StuckThreads } from './stuck-threads.js'

export interface LoaderOptions {
  readonly budget: Budget
  readonly stuckThreads: StuckThreads
  readonly clock: Clock
  readonly gpus: GpuInventory
  readonly numberOfGpu: number | undefined
  readonly scratch: Scratch
  readonly observe: ObserveModel
  readonly firstWorkerId: number
  readonly decodeBodies: boolean
  readonly maxResponseBytes: number
  readonly hiddenVariables: readonly string[]
  readonly python: PythonSettings
  /** Ends the installs that are under way. */
  readonly signal: AbortSignal
  loggerFor(name: string, version: string): Logger
}

export function createModelLoader(options: LoaderOptions): ModelLoader {
  const { decodeBodies, maxResponseBytes, hiddenVariables } = options
  let nextWorkerId = options.firstWorkerId

  return async (spec) => {
    const { name, files, handler, settings } = spec
    const logger = options.loggerFor(name, files.version)
    const handlerFile = await prepareHandler(handler, files.directory, options.scratch)
    try {
      const modelFile = onnxFileOf(spec)
      const file = await inspectModelFile(modelFile)
      const devices = planDevices(settings, options.gpus, options.numberOfGpu)
      const forEveryWorker = {
        modelName: name,
        modelVersion: files.version,
        modelDir: files.directory,
        modelFile,
        handlerFile: handlerFile.path,
        functionName: spec.functionName,
        isBuiltInHandler: isBuiltInHandler(handler),
        config: settings.document,
        decodeBodies,
        maxResponseBytes,
      }
      const releaseFiles = async (reason: CloseReason): Promise<void> => {
        await handlerFile.release()
        await files.release({ keepDownload: reason !== 'removed' })
      }
      return {
        name,
        version: files.version,
        discard: (reason = 'removed') => releaseFiles(reason),
        create: () =>
          new ServedModel({
            ...options,
            spec,
            file,
            devices,
            logger,
            releaseFiles,
            startWorker: (order, hooks) => ({
              id: nextWorkerId++,
              worker: createWorker(settings, {
                spec: { ...forEveryWorker, ...order },
                logger,
                hiddenVariables,
                ...hooks,
              }),
            }),
          }),
      }
    } catch (error) {
      await handlerFile.release()
      throw error
    }
  }
}

function createWorker(
  { isolation, maxWorkerBytes }: ModelSettings,
  options: WorkerOptions,
): Worker {
  return isolation === 'process'
    ? new ProcessWorker(options, maxWorkerBytes)
    : new ThreadWorker(options)
}

const pytorchWeights = /\.(pt2?|pth|bin|safetensors|ckpt|so)$/i

/** A user's handler may keep anything in its serialized file; only ONNX gets a session. */
function onnxFileOf({ files: { modelFile }, handler }: ModelSpec): string | undefined {
  if (!isBuiltInHandler(handler)) return /\.onnx$/i.test(modelFile ?? '') ? modelFile : undefined
  if (modelFile !== undefined && !pytorchWeights.test(modelFile)) return modelFile
  throw new ServeError(
    'INVALID_MODEL',
    `The ${handler} handler needs an ONNX model`,
    modelFile === undefined
      ? 'There is no .onnx file. Add one, or name a handler of your own.'
      : `${basename(modelFile)} is not one, and this version runs no PyTorch weights. Export them with torch.onnx.export.`,
  )
}
