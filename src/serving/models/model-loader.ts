import type { Logger } from '../../base/core/logger.js'
import type { ModelLoader } from '../../base/core/servable.js'
import { SequenceHistory, type SequenceJournal } from '../scheduling/sequence-history.js'
import type { KitSettings } from './backend.js'
import { memoryPerWeightByte } from './cpu-budget.js'
import { chooseHandler } from './handler-choice.js'
import { onnxKit } from './onnx-backend.js'
import { ServedModel, type SharedParts } from './served-model.js'

export interface LoaderOptions extends KitSettings, SharedParts {
  readonly firstWorkerId: number
  readonly sequenceJournal: SequenceJournal
  loggerFor(name: string, version: string, worker?: number): Logger
}

export function createModelLoader(options: LoaderOptions): ModelLoader {
  let nextWorkerId = options.firstWorkerId
  const sequenceHistory = new SequenceHistory(options.sequenceJournal)

  return async (given) => {
    const { name, files, handler } = given
    const logger = options.loggerFor(name, files.version)
    const choice = chooseHandler(given, options.python.defaultHandler)
    const python = choice.kind === 'python' ? choice : undefined
    const settings = python ? { ...given.settings, isolation: 'process' as const } : given.settings
    const spec = { ...given, settings }
    const order = { ...options, spec, logger }
    const kit = python
      ? await (await import('./python-backend.js')).pythonKit(order, python)
      : await onnxKit(order, choice.kind === 'script' ? choice.source : undefined)
    const releaseFiles = async (): Promise<void> => {
      await kit.release()
      await files.release({ keepDownload: true })
    }
    const { handlerKind, generates = false } = kit
    const bytesPerWorker = kit.file.weightBytes * memoryPerWeightByte
    return {
      name,
      version: files.version,
      plan: { handler, handlerKind, generates, bytesPerWorker, python, settings, files },
      discard: releaseFiles,
      create: () =>
        new ServedModel({
          ...order,
          ...kit,
          sequenceHeaders: options.python.sequenceHeaders,
          sequenceHistory,
          releaseFiles,
          startWorker(forWorker, hooks) {
            const id = nextWorkerId++
            const ownLogger = options.loggerFor(name, files.version, id)
            return { id, worker: kit.createWorker(forWorker, hooks, ownLogger) }
          },
        }),
    }
  }
}
