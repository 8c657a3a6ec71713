import { setTimeout as delay } from 'node:timers/promises'
import type { Caller } from './caller.js'
import type { Call } from './judge.js'
import type { Random } from './random.js'
import type { TargetName } from './targets.js'

type Habit = (caller: Caller, target: TargetName, random: Random) => Promise<unknown>

const backlog = 6
const jobPauseMs = 100

const plain: Habit = (caller, target, random) =>
  caller.plain(target, random.below(100) === 0 ? { timeoutMs: 1 + random.below(50) } : {})

const keyed: Habit = async (caller, target, random) => {
  await caller.keyed(target)
  await rest(caller, random)
}

/** Several at a time, so that a restart finds jobs that are queued, running and not yet fetched. */
const detached: Habit = async (caller, target, random) => {
  const calls: (Call | undefined)[] = []
  while (calls.length < backlog) calls.push(await caller.submit(target))
  for (const call of calls) if (call !== undefined) await caller.collect(call)
  await rest(caller, random)
}

async function rest({ connection }: Caller, random: Random): Promise<void> {
  if (connection.isOpen) await delay(random.below(2 * jobPauseMs))
}

/** Each caller keeps to one target, so a fault in one leaves the others under load. */
const crowd: readonly (readonly [TargetName, Habit, callers: number])[] = [
  ['threads', plain, 24],
  ['processes', plain, 24],
  ['weighted', plain, 4],
  ['weighted', detached, 1],
  ['hanging_threads', plain, 8],
  ['hanging_processes', plain, 8],
  ['flow', plain, 4],
  ...(['threads', 'processes', 'flow'] as const).flatMap((target) => [
    [target, keyed, 1] as const,
    [target, detached, 1] as const,
  ]),
]

/** Steady load that never fills a queue, so that it explains no refusal. */
export class Load {
  readonly callers: Caller[] = []
  readonly #loops: Promise<void>[] = []
  #isStopping = false

  start(newCaller: () => Caller, random: Random, onError: (error: unknown) => void): void {
    for (const [target, habit, count] of crowd) {
      for (let index = 0; index < count; index++) {
        const [caller, ownRandom] = [newCaller(), random.fork()]
        const loop = async (): Promise<void> => {
          while (!this.#isStopping) await habit(caller, target, ownRandom)
        }
        this.callers.push(caller)
        this.#loops.push(loop().catch(onError))
      }
    }
  }

  /** Resolves once each caller has seen its calls to their end. */
  async stop(): Promise<void> {
    this.#isStopping = true
    await Promise.all(this.#loops)
    for (const { connection } of this.callers) connection.cut()
  }
}
