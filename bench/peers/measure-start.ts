// The time from a new process to its first right response, and the memory that it then rests at.
import { setTimeout as delay } from 'node:timers/promises'
import { residentMegabytes } from './memory.js'
import type { BenchRun, Participant, RoundMetrics } from './results.js'
import { takeTurns } from './rounds.js'
import { startServer, untilQuiet } from './server.js'

const restMs = 1000

export async function measureStart({
  fixture,
  participants,
  rounds,
  folder,
}: BenchRun): Promise<void> {
  const measure = async ({ adapter, tuning }: Participant): Promise<RoundMetrics> => {
    const { tree, startMs } = await startServer(adapter, fixture, tuning, folder)
    try {
      await delay(restMs)
      await untilQuiet(tree)
      return { startMs, megabytes: residentMegabytes(tree.pids()) }
    } finally {
      await tree.stop()
    }
  }
  await takeTurns(
    participants.map((participant) => ({
      entry: participant.entry,
      measure: () => measure(participant),
    })),
    rounds,
  )
}
