import { setTimeout as delay } from 'node:timers/promises'
import { hangMs } from './connection.js'

const lookMs = 50

/** Resolves once `findProblem` finds none. If one lasts, it is thrown. */
export async function untilSolved(
  findProblem: () => Promise<string | undefined> | string | undefined,
  limitMs = hangMs,
): Promise<void> {
  const giveUpAt = performance.now() + limitMs
  for (;;) {
    const problem = await findProblem()
    if (problem === undefined) return
    if (performance.now() > giveUpAt) throw new Error(`After ${limitMs / 1000} s, ${problem}`)
    await delay(lookMs)
  }
}
