import { rmSync } from 'node:fs'
import { setTimeout as delay } from 'node:timers/promises'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import { inspectProcess } from '../../base/system/processes.js'
import { findServer, removePidFile } from './pid-file.js'

const waitLimitMs = 60_000
const pollMs = 25

/** Waits for the server's end, so that a start which follows finds its ports free. */
export async function stop(): Promise<void> {
  const server = await findServer()
  if (server === undefined) return say('TorchServe is not currently running.')
  const { pid, birth, isJvm } = server
  try {
    process.kill(pid, 'SIGTERM')
  } catch (error) {
    if (systemCodeOf(error) !== 'ESRCH') {
      const detail = `${messageOf(error)}. Run this as the user who started it.`
      throw new ServeError('FORBIDDEN', `Cannot stop process ${pid}`, detail)
    }
  }
  // Our server removes its own.
  if (isJvm) rmSync('key_file.json', { force: true })
  const deadline = performance.now() + waitLimitMs
  while ((await inspectProcess(pid))?.birth === birth) {
    if (performance.now() > deadline) {
      say('Stopping TorchServe took too long.')
      return say(`Process ${pid} goes on answering what it accepted. Another --stop ends it now.`)
    }
    await delay(pollMs)
  }
  removePidFile(pid)
  say('TorchServe has stopped.')
}

function say(line: string): void {
  process.stdout.write(`${line}\n`)
}
