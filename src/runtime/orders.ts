import { messageOf } from '../core/errors.js'
import type { ChunkReceipt } from '../wire/messages.js'
import type { FromWorker, ToWorker, WorkerTasks } from '../wire/tasks.js'

/** The listener for the server's messages. Each task is answered with a result or an error. */
export function obeying(
  tasks: WorkerTasks,
  receive: (receipt: ChunkReceipt) => void,
  send: (message: FromWorker) => void,
): (order: ToWorker) => Promise<void> {
  function perform(order: Exclude<ToWorker, { kind: 'receipt' }>): Promise<unknown> {
    if (order.kind === 'run') return tasks.run(order.task)
    if (order.kind === 'step') return tasks.step(order.task)
    return order.kind === 'load' ? tasks.load(order.task) : tasks.dispose(order.task)
  }
  return async (order) => {
    if (order.kind === 'receipt') return receive(order.receipt)
    try {
      send({ kind: 'result', value: await perform(order) })
    } catch (error) {
      send({ kind: 'error', message: messageOf(error) })
    }
  }
}
