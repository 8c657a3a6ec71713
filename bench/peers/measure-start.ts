// The time from a new process to its first right answer, and the memory that it then rests at.
import { setTimeout as delay } from 'node:timers/promises'
import { residentMegabytes } from './memory.js'
import type { Figures } from './results.js'
import { takeTurns } from './rounds.js'
import { startServer, untilQuiet } from './server.js'
import type { Entrant, Trial } from './trial.js'

const restMs = 1000

export async function measureStart({ subject, entrants, rounds, folder }: Trial): Promise<void> {
  const measure = async ({ contender, tuning }: Entrant): Promise<Figures> => {
    const { tree, startMs } = await startServer(contender, subject, tuning, folder)
    try {
      await delay(restMs)
      await untilQuiet(tree)
      return { startMs, megabytes: residentMegabytes(tree.pids()) }
    } finally {
      await tree.stop()
    }
  }
  await takeTurns(
    entrants.map((entrant) => ({ entry: entrant.entry, measure: () => measure(entrant) })),
    rounds,
  )
}
