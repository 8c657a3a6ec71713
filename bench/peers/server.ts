// A contender that is running one model.
import { mkdtemp } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { request } from 'undici'
import { messageOf } from '../../src/base/core/errors.js'
import type { Contender, Payload, Tuning } from './contender.js'
import { freePort } from './ports.js'
import { ProcessTree } from './process-tree.js'
import { agrees, type Sample, type Subject } from './subjects.js'

export interface Target {
  readonly url: string
  readonly payloads: readonly Payload[]
  readonly folder: string
}

export interface Server extends Target {
  readonly tree: ProcessTree
  /** From the start of the process to its first right answer. */
  readonly startMs: number
  /** Sends samples together, so that the answers are those of full batches. */
  checkAnswers(): Promise<void>
}

const startLimitMs = 180_000
const checkedSamples = 24

export async function startServer(
  contender: Contender,
  subject: Subject,
  tuning: Tuning,
  scratch: string,
): Promise<Server> {
  // A short name, since Ray puts sockets deep inside and their paths have a limit.
  const [folder, port] = [await mkdtemp(join(scratch, 's')), await freePort()]
  const launch = await contender.prepare({ subject, tuning, folder, port })
  const url = `http://127.0.0.1:${port}${launch.path}`
  const payloadOf = (sample: Sample): Payload =>
    contender.encode?.(sample, subject) ?? {
      headers: { 'content-type': subject.contentType },
      body: sample.body,
    }
  const check = async (sample: Sample): Promise<void> => {
    const answer = await ask(url, payloadOf(sample))
    if (!agrees(contender.decode?.(answer, subject) ?? answer, sample.expected))
      throw new WrongAnswer(`A wrong answer: ${JSON.stringify(answer).slice(0, 300)}`)
  }
  const checkFirst = async (count: number): Promise<void> => {
    const repeated = Array.from({ length: count }, () => subject.samples).flat()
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
  const payloads = subject.samples.map(payloadOf)
  return { url, payloads, folder, tree, startMs, checkAnswers: () => checkFirst(checkedSamples) }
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
  for (let tries = 0; tries < 80; tries++) {
    const before = tree.cpuMs()
    await delay(100)
    if (tree.cpuMs() - before <= 30) return
  }
}

class WrongAnswer extends Error {}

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
      if (error instanceof WrongAnswer) throw error
      if (tree.hasEnded) throw new Error('It ended before its first answer.')
      if (waitedMs > startLimitMs) throw new Error(`It never answered. ${messageOf(error)}`)
      // Often enough to time a start to 2%, and seldom enough not to slow it.
      await delay(Math.max(10, waitedMs / 50))
    }
  }
}
