// What each worker process runs. Nothing imports this file.
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { Worker } from 'node:worker_threads'
import { messageOf } from '../../base/core/errors.js'
import { bundlePath } from '../../base/system/package.js'
import type { FromWorker } from '../wire/messages.js'
import { endProcess, tellServer } from '../wire/watchdog.js'
import { createTasks } from './worker.js'

const maxBytes = Number(process.argv[2])
const watchdog = new Worker(bundlePath('runtime/node/watchdog-entry.js'), {
  workerData: maxBytes,
})
// Without a limit on memory, a load need not wait for it.
const watched = Number.isFinite(maxBytes) ? once(watchdog, 'message') : undefined
watchdog.unref()

try {
  // When the machine runs out of memory, Linux should take a worker and not the server.
  writeFileSync('/proc/self/oom_score_adj', '1000')
} catch {
  // Other systems have no such setting.
}

const sendToServer = process.send?.bind(process)
// A handler's libraries must not take the server for their process manager.
delete process.send
// A send fails only once the server is gone, and then the watchdog ends this process.
const send = (message: FromWorker): void => void sendToServer?.(message, undefined, {}, () => {})
process.on('message', createTasks(send, (call) => call(), watched).obey)

process.on('uncaughtException', (error) => {
  // As in a thread, a handler that listens too has taken charge.
  if (process.listenerCount('uncaughtException') > 1) return
  endProcess({ kind: 'crash', exitCause: 'It threw outside a request', quote: messageOf(error) })
})

// systemd signals every process of a service, and the batch in progress must still finish.
for (const signal of ['SIGTERM', 'SIGINT'])
  process.on(signal, () => tellServer({ stopRequested: true }))
