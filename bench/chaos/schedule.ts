import { setTimeout as delay } from 'node:timers/promises'
import { messageOf } from '../../src/base/core/errors.js'
import type { ChaosContext } from './context.js'
import { type Fault, faults } from './faults.js'
import type { Random } from './random.js'

const lookMs = 10

/** Each fault once, so that a short run has them all; then rounds in which each has its weight. */
export function planFaults(count: number, random: Random): Fault[] {
  const round = faults.flatMap((fault) => Array<Fault>(fault.weight).fill(fault))
  const plan = random.shuffled(faults)
  while (plan.length < count) plan.push(...random.shuffled(round))
  return plan.slice(0, count)
}

/** Spreads the faults over the requests. Resolves once there have been enough of both. */
export async function injectFaults(
  context: ChaosContext,
  plan: readonly Fault[],
  requests: number,
  random: Random,
  onInjected: (fault: Fault) => void,
): Promise<void> {
  const { callLog, signal } = context
  const untilCalls = async (count: number): Promise<void> => {
    while (callLog.calls < count) await delay(lookMs, undefined, { signal })
  }
  const share = requests / (plan.length + 1)
  const lanes = new Map<Fault['lane'], Promise<void>>()
  let earlierCalls = 0
  for (const [index, fault] of plan.entries()) {
    const ownRandom = random.fork()
    // Where faults are the slower of the two, their share still passes between them.
    const dueAt = (): number => Math.max((index + 1) * share, earlierCalls + share)
    const isRestart = fault.lane === 'server'
    const before = isRestart ? [...lanes.values()] : [lanes.get(fault.lane), lanes.get('server')]
    const inject = async (): Promise<void> => {
      await untilCalls(fault.lane === 'connections' ? dueAt() : (index + 1) * share)
      signal.throwIfAborted()
      if (fault.lane === 'connections' || isRestart) earlierCalls = callLog.calls
      await fault.inject(context, ownRandom).catch((error: unknown) => {
        throw new Error(`Fault ${index + 1} (${fault.kind}, ${fault.lane}): ${messageOf(error)}`)
      })
      onInjected(fault)
    }
    lanes.set(fault.lane, Promise.all(before).then(inject))
  }
  await Promise.all(lanes.values())
  await untilCalls(Math.max(requests, callLog.calls + share))
}
