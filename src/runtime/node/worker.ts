import { messageOf } from '../../base/core/errors.js'
import type { LoadedGenerator } from '../generation/loaded-generator.js'
import {
  type FromWorker,
  type LoadReport,
  type ServerLink,
  type TaskOf,
  type ThreadSetup,
  type ToWorker,
  unpackBatch,
  type WorkerTasks,
} from '../wire/messages.js'
import { NativeGuard } from '../wire/native-guard.js'
import { type LoadedModel, loadModel } from './loaded-model.js'

/** The tasks of one worker, in a thread or a process. Its load waits until it is `ready`. */
export function createTasks(
  send: (message: FromWorker) => void,
  native: ServerLink['native'],
  ready?: Promise<unknown>,
) {
  const pendingAcks = new Map<number, (wantsMore: boolean) => void>()
  const sendChunk: ServerLink['sendChunk'] = (index, payload) =>
    new Promise((resolve) => {
      pendingAcks.set(index, resolve)
      send({ kind: 'chunk', index, payload })
    })
  const link = { send, sendChunk, native }
  let model: LoadedModel | LoadedGenerator | undefined
  const tasks: WorkerTasks = {
    async load({ spec }) {
      await ready
      if (!spec.isBuiltInHandler) process.setSourceMapsEnabled(true)
      try {
        model = spec.generator
          ? await (await import('../generation/loaded-generator.js')).loadGenerator(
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

  /** The listener for the server's messages. Each task gets a result or an error. */
  async function onMessage(message: ToWorker): Promise<void> {
    if (message.kind === 'ack') {
      pendingAcks.get(message.index)?.(message.wantsMore)
      pendingAcks.delete(message.index)
      return
    }
    try {
      send({ kind: 'result', value: await tasks[message.kind](message.task as never) })
    } catch (error) {
      send({ kind: 'error', message: messageOf(error) })
    }
  }
  return { load: tasks.load, obey: onMessage }
}

// The one task that piscina gives a worker thread. The rest come over a port.

export function load(task: TaskOf<'load'> & ThreadSetup): Promise<LoadReport> {
  const { port, guardMemory, hiddenVariables } = task
  // A thread has its own copy of the environment.
  for (const name of hiddenVariables) delete process.env[name]
  const guard = new NativeGuard(guardMemory)
  const send = (message: FromWorker): void => port.postMessage(message)
  const tasks = createTasks(send, (call) => guard.around(call))
  port.on('message', tasks.obey)
  return tasks.load(task)
}
