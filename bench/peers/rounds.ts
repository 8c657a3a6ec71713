// Measures servers in turn, round after round, so that a slow minute falls on all of them.
import { messageOf } from '../../src/base/core/errors.js'
import { formatFigure } from './ranking.js'
import type { Entry, RoundMetrics } from './results.js'

export interface Turn {
  readonly entry: Entry
  measure(): Promise<RoundMetrics>
}

export async function takeTurns(turns: readonly Turn[], rounds: number): Promise<void> {
  for (let round = 0; round < rounds; round++) {
    // Each round starts further along, so that no server always goes first.
    const first = Math.floor((round * turns.length) / rounds)
    for (const { entry, measure } of [...turns.slice(first), ...turns.slice(0, first)]) {
      await unlessFailed(entry, async () => {
        const figures = await measure()
        entry.rounds.push(figures)
        const shown = Object.entries(figures)
          .filter(([, it]) => it > 0)
          .map(([name, it]) => `${name} ${formatFigure(it)}`)
        console.error(`  round ${round + 1}, ${entry.title}: ${shown.join(', ')}`)
      })
    }
  }
}

/** One server's failure goes in the report, and the others carry on. */
export async function unlessFailed(entry: Entry, step: () => Promise<void>): Promise<void> {
  if (entry.failure !== undefined) return
  try {
    await step()
  } catch (error) {
    entry.failure = messageOf(error).trim().replace(/\s+/g, ' ').slice(0, 400)
    console.error(`  ${entry.title} failed: ${entry.failure}`)
  }
}
