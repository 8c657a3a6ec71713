// The tasks of a worker thread, as piscina calls them.
import type { LoadReport } from '../wire/messages.js'
import { NativeGuard } from '../wire/native-guard.js'
import type { TaskOf, ThreadSetup, WorkerTasks } from '../wire/tasks.js'
import { linkOver } from './link.js'
import { createTasks } from './tasks.js'

let tasks: WorkerTasks | undefined

export function load(task: TaskOf<'load'> & ThreadSetup): Promise<LoadReport> {
  const { events, guardMemory, hiddenVariables } = task
  // A thread has its own copy of the environment.
  for (const name of hiddenVariables) delete process.env[name]
  const guard = new NativeGuard(guardMemory)
  const [link, receive] = linkOver(
    (event) => events.postMessage(event),
    (call) => guard.around(call),
  )
  events.on('message', receive)
  tasks = createTasks(link)
  return tasks.load(task)
}

function loaded(): WorkerTasks {
  if (tasks === undefined) throw new Error('The worker thread was restarted, and has no model.')
  return tasks
}

export const run: WorkerTasks['run'] = (task) => loaded().run(task)

export const step: WorkerTasks['step'] = (task) => loaded().step(task)

export const dispose: WorkerTasks['dispose'] = async () => tasks?.dispose(undefined)
