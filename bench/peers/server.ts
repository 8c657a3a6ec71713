// A server that is running one model.
import { mkdtemp } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { request } from 'undici'
import { messageOf } from '../../src/base/core/errors.js'
import { agrees, type Fixture, type Sample } from './fixtures.js'
import { freePort } from './ports.js'
import { ProcessTree } from './process-tree.js'
import type { Payload, ServerAdapter, Tuning } from './server-adapter.js'

export interface Target {
  readonly url: string
  readonly payloads: readonly Payload[]
  readonly folder: string
}

export interface Server extends Target {
  readonly tree: ProcessTree
  /** From the start of the process to its first right response. */
  readonly startMs: number
  /** Sends samples together, so that the responses are those of full batches. */
  checkResponses(): Promise<void>
  /** In ortserve's shape. */
  respondTo(sample: Sample): Promise<unknown>
}

const startLimitMs = 180_000
const checkedSamples = 24

export async function startServer(
  adapter: ServerAdapter,
  fixture: Fixture,
  tuning: Tuning,
  scratch: string,
): Promise<Server> {
  // A short name, since Ray puts sockets deep inside and their paths have a limit.
  const [folder, port] = [await mkdtemp(join(scratch, 's')), await freePort()]
  const launch = await adapter.prepare({ fixture, tuning, folder, port })
  const url = `http://127.0.0.1:${port}${launch.path}`
  const payloadOf = (sample: Sample): Payload =>
    adapter.encode?.(sample, fixture) ?? {
      headers: { 'content-type': fixture.contentType },
      body: sample.body,
    }
  const respondTo = async (sample: Sample): Promise<unknown> => {
    const response = await ask(url, payloadOf(sample))
    return adapter.decode?.(response, fixture) ?? response
  }
  const check = async (sample: Sample): Promise<void> => {
    const response = await respondTo(sample)
    if (!adapter.reducedPrecision && !agrees(response, sample.expected))
      throw new WrongResponse(`A wrong response: ${JSON.stringify(response).slice(0, 300)}`)
  }
  const checkFirst = async (count: number): Promise<void> => {
    const repeated = Array.from({ length: count }, () => fixture.samples).flat()
    await Promise.all(repeated.slice(0, count).map(check))
  }

  const startedAt = performance.now()
  const tree = new ProcessTree(launch, folder)
  try {
    if (launch.register) await untilDone(tree, launch.register)
    await untilDone(tree, () => checkFirst(1))
  } catch (error) {
    await tree.stop()
    console.error(tree.logTail())
    throw error
  }
  const startMs = performance.now() - startedAt
  const payloads = fixture.samples.map(payloadOf)
  return {
    url,
    payloads,
    folder,
    tree,
    startMs,
    respondTo,
    checkResponses: () => checkFirst(checkedSamples),
  }
}

/** Lets a paused server run, and pauses it again once it has finished what the load left behind. */
export async function whileAwake<T>(
  { tree }: Pick<Server, 'tree'>,
  work: () => Promise<T>,
): Promise<T> {
  tree.signal('SIGCONT')
  try {
    await untilQuiet(tree)
    return await work()
  } finally {
    await untilQuiet(tree)
    tree.signal('SIGSTOP')
  }
}

/** Until the server uses under a third of a core, or has had ample time to. */
export async function untilQuiet(tree: ProcessTree): Promise<void> {
  for (let attempt = 0; attempt < 80; attempt++) {
    const before = tree.cpuMs()
    await delay(100)
    if (tree.cpuMs() - before <= 30) return
  }
}

class WrongResponse extends Error {}

async function ask(url: string, payload: Payload): Promise<unknown> {
  const options = { method: 'POST', ...payload, reset: true, headersTimeout: 60_000 }
  const { statusCode, body } = await request(url, options)
  const text = await body.text()
  if (statusCode !== 200) throw new Error(`Status ${statusCode}: ${text.slice(0, 300)}`)
  return JSON.parse(text)
}

export async function untilDone(tree: ProcessTree, attempt: () => Promise<void>): Promise<void> {
  for (const startedAt = performance.now(); ; ) {
    try {
      return await attempt()
    } catch (error) {
      const waitedMs = performance.now() - startedAt
      if (error instanceof WrongResponse) throw error
      if (tree.hasEnded) throw new Error('It ended before its first response.')
      if (waitedMs > startLimitMs) throw new Error(`It never answered. ${messageOf(error)}`)
      // Often enough to time a start to 2%, and seldom enough not to slow it.
      await delay(Math.max(10, waitedMs / 50))
    }
  }
}
