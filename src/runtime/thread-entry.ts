// What piscina loads in each worker thread. Nothing imports this file.
import type { MessagePort } from 'node:worker_threads'
import { messageOf } from '../core/errors.js'
import { unpackBatch } from '../wire/batch.js'
import type { ChunkReceipt, WorkerEvent } from '../wire/messages.js'
import { NativeGuard } from '../wire/native-guard.js'
import type { ThreadTasks } from '../wire/thread-tasks.js'
import type { ServerLink } from './link.js'
import { type LoadedModel, loadModel } from './loaded-model.js'

let model: LoadedModel | undefined

export const load: ThreadTasks['load'] = async ({ spec, events, guardMemory }) => {
  if (!spec.isBuiltInHandler) process.setSourceMapsEnabled(true)
  try {
    model = await loadModel(spec, linkOver(events, new NativeGuard(guardMemory)))
    return model.report
  } catch (error) {
    // Whatever a handler threw, this can cross to the server.
    throw new Error(messageOf(error))
  }
}

export const run: ThreadTasks['run'] = ({ batch, limits }) => {
  if (model === undefined) throw new Error('The worker thread was restarted, and has no model.')
  return model.run(unpackBatch(batch), limits)
}

export const dispose: ThreadTasks['dispose'] = async () => model?.dispose()

export default run

function linkOver(port: MessagePort, guard: NativeGuard): ServerLink {
  const awaitedReceipts = new Map<number, (wantsMore: boolean) => void>()
  port.on('message', ({ index, wantsMore }: ChunkReceipt) => {
    awaitedReceipts.get(index)?.(wantsMore)
    awaitedReceipts.delete(index)
  })
  const send = (event: WorkerEvent): void => port.postMessage(event)
  return {
    send,
    sendChunk: (index, payload) =>
      new Promise((resolve) => {
        awaitedReceipts.set(index, resolve)
        send({ kind: 'chunk', index, payload })
      }),
    native: (call) => guard.around(call),
  }
}
