// The one task that piscina gives a worker thread. The rest come over a port.
import type { FromWorker, LoadReport, TaskOf, ThreadSetup } from '../wire/messages.js'
import { NativeGuard } from '../wire/native-guard.js'
import { createTasks } from './tasks.js'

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
