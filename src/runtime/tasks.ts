import { messageOf } from '../core/errors.js'
import { unpackBatch } from '../wire/batch.js'
import type { WorkerTasks } from '../wire/tasks.js'
import type { LoadedGenerator } from './generation/loaded-generator.js'
import type { ServerLink } from './link.js'
import { type LoadedModel, loadModel } from './loaded-model.js'

/** The tasks of one worker, in a thread or a process. */
export function createTasks(link: ServerLink): WorkerTasks {
  let model: LoadedModel | LoadedGenerator | undefined
  return {
    async load({ spec }) {
      if (!spec.isBuiltInHandler) process.setSourceMapsEnabled(true)
      try {
        model = spec.generator
          ? await (await import('./generation/loaded-generator.js')).loadGenerator(
              spec,
              spec.generator,
              link,
            )
          : await loadModel(spec, link)
        return model.report
      } catch (error) {
        // Whatever a handler threw, this can cross to the server.
        throw new Error(messageOf(error))
      }
    },
    run({ batch, limits }) {
      if (model === undefined || !('run' in model)) throw new Error('The worker has no model.')
      return model.run(unpackBatch(batch), limits)
    },
    step(task) {
      if (model === undefined || !('step' in model)) throw new Error('The worker has no generator.')
      return model.step(task)
    },
    dispose: async () => model?.dispose(),
  }
}
