// Starts outside servers on loopback, for as long as a test runs.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'

export async function freePorts(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'))
  await Promise.all(servers.map((server) => once(server, 'listening')))
  const ports = servers.map((server) => server.address().port)
  await Promise.all(servers.map((server) => once(server.close(), 'close')))
  return ports
}

/** Resolves with `{ stop, output }` once `isReady` resolves with true. It may reject until then. */
export async function startService(
  t,
  program,
  args,
  { isReady, env, signal = 'SIGKILL', ...options },
) {
  const child = spawn(program, args, {
    ...options,
    env: { ...process.env, NODE_OPTIONS: '', ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
  })
  let [output, hasEnded] = ['', false]
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (text) => {
      output = (output + text).slice(-8000)
    })
  }
  const ended = once(child, 'exit').finally(() => {
    hasEnded = true
  })
  const stop = (how = signal) => {
    child.kill(how)
    return ended
  }
  t.teardown(() => stop())
  while (!(await isReady().catch(() => false))) {
    if (hasEnded) throw new Error(`${program} ended: ${output}`)
    await delay(100)
  }
  return { stop, output: () => output }
}
