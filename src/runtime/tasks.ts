import { messageOf } from '../core/errors.js'
import { unpackBatch } from '../wire/batch.js'
import type { WorkerTasks } from '../wire/tasks.js'
import type { ServerLink } from './link.js'
import { type LoadedModel, loadModel } from './loaded-model.js'

/** The tasks of one worker, in a thread or a process. */
export function createTasks(link: ServerLink): WorkerTasks {
  let model: LoadedModel | undefined
  return {
    async load({ spec }) {
      if (!spec.isBuiltInHandler) process.setSourceMapsEnabled(true)
      try {
        model = await loadModel(spec, link)
        return model.report
      } catch (error) {
        // Whatever a handler threw, this can cross to the server.
        throw new Error(messageOf(error))
      }
    },
    run({ batch, limits }) {
      if (model === undefined) throw new Error('The worker has no model.')
      return model.run(unpackBatch(batch), limits)
    },
    dispose: async () => model?.dispose(),
  }
}
