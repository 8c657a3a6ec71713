import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { inspect } from 'node:util'

export const openApi = ['--model-store', '.', '--disable-token-auth', '--enable-model-api']

const waitForGate = `
  import { existsSync } from 'node:fs'
  import { setTimeout as delay } from 'node:timers/promises'
  async function gate({ modelDir }) {
    while (!existsSync(modelDir + '/open')) await delay(5)
  }`

/** Logs "started BODY" for each request, and echoes it once `openGate` has been called. */
export const gatedHandler = `${waitForGate}
  export default {
    async handle(requests, context) {
      for (const { body } of requests) context.logger.info('started ' + body)
      await gate(context)
      return requests.map(({ body }) => String(body))
    },
  }`

/** Loads only once `openGate` has been called. */
export const slowLoadingHandler = `${waitForGate}
  export default { initialize: gate, handle: (requests) => requests.map(() => 'loaded') }`

export function openGate(server, folder) {
  writeFileSync(join(server.cwd, folder, 'open'), '')
}

export function closeGate(server, folder) {
  rmSync(join(server.cwd, folder, 'open'), { force: true })
}

/** Empties a server that the tests of a file share. */
export async function unregisterAll({ manage }) {
  const remove = (path) => manage('DELETE', path)
  for (const { workflowName } of (await manage('GET', '/workflows')).body.workflows)
    await remove(`/workflows/${workflowName}`)
  for (const { modelName } of (await manage('GET', '/models')).body.models) {
    for (const { modelVersion } of (await manage('GET', `/models/${modelName}/all`)).body)
      await remove(`/models/${modelName}/${modelVersion}`)
    // The default version can only go last.
    await remove(`/models/${modelName}`)
  }
}

/** Far longer than any wait on a busy machine, and shorter than a test file's timeout. */
const defaultTimeoutMs = 120_000

/**
 * Calls `read` until its value passes `isDone`, which by default is any truthy one, and resolves
 * with that value. At the deadline it rejects, and says what it last saw.
 */
export async function until(read, isDone = Boolean, timeoutMs = defaultTimeoutMs) {
  const startedAt = performance.now()
  for (;;) {
    const value = await read()
    if (isDone(value)) return value
    const waitedMs = performance.now() - startedAt
    if (waitedMs > timeoutMs) {
      const seen = inspect(value, { depth: 4 })
      throw new Error(`Waited ${timeoutMs / 1000} s for ${read}\nThe last value was ${seen}`)
    }
    // Each poll costs the server CPU time, so a long wait polls less often.
    await delay(Math.min(10 + waitedMs / 10, 100))
  }
}

export function untilQueued(server, model, count) {
  return until(
    async () => (await server.describe(model)).jobQueueStatus.pendingRequests,
    (queued) => queued === count,
  )
}

/** The value of the series with this name that has these labels. Undefined if there is none. */
export function metricValue(scrape, name, labels = {}) {
  const wanted = Object.entries(labels).map(([label, value]) => `${label}="${value}"`)
  const line = scrape
    .split('\n')
    .find((it) => it.startsWith(`${name}{`) && wanted.every((label) => it.includes(label)))
  return line && Number(line.split(' ').at(-1))
}

export async function statesOf(server, model) {
  return (await server.describe(model)).workers.map(({ state }) => state).join()
}

/** False also for a process that has ended and that nobody has reaped. */
export function isRunning(pid) {
  try {
    process.kill(pid, 0)
    return process.platform !== 'linux' || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'))
  } catch {
    return false
  }
}
