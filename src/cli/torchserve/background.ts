import { fork } from 'node:child_process'
import { ServeError } from '../../base/core/errors.js'
import { serverClass } from './pid-file.js'

/** Less than the 90 s that systemd gives a start. */
const waitLimitMs = 60_000
const signals = ['SIGINT', 'SIGTERM'] as const

/**
 * Runs this command again in a session of its own, with the same output, as TorchServe's JVM has.
 * Returns once that server is ready or has failed, or when it has loaded for too long to wait.
 */
export async function startInBackground(args: readonly string[]): Promise<void> {
  // Tools that look for TorchServe's process, its own --stop among them, go by this argument.
  const server = fork(process.argv[1] ?? '', ['--detached-as', serverClass, ...args], {
    detached: true,
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  })
  const abandon = (): void => void server.kill('SIGTERM')
  for (const signal of signals) process.on(signal, abandon)
  let timer: NodeJS.Timeout | undefined
  const outcome = await new Promise<'ready' | 'slow' | number | NodeJS.Signals>((done, fail) => {
    server.once('message', () => done('ready'))
    server.once('exit', (code, signal) => done(signal ?? code ?? 1))
    server.once('error', fail)
    timer = setTimeout(done, waitLimitMs, 'slow')
  }).finally(() => {
    clearTimeout(timer)
    for (const signal of signals) process.off(signal, abandon)
    if (server.connected) server.disconnect()
    server.unref()
  })

  if (outcome === 'ready') return
  if (outcome === 'slow') {
    process.stdout.write(`Process ${server.pid} is still loading. /ping tells when it is ready.\n`)
  } else if (typeof outcome === 'number' && outcome !== 0) {
    // The server has said why.
    process.exitCode = outcome
  } else {
    const how = outcome === 0 ? 'was stopped' : `died of ${outcome}`
    const hint = outcome === 'SIGKILL' ? 'The machine may have run out of memory.' : undefined
    throw new ServeError('LOAD_FAILED', `The server ${how} before it was ready.`, hint)
  }
}

/** For the server's process. The one that started it may have gone. */
export function reportReady(): void {
  if (process.connected) process.send?.('ready', () => {})
}
