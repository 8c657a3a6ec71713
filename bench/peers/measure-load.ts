// Throughput and latency. All the servers stay up and warm, and all but one are paused.
import { join } from 'node:path'
import { fastestShape, type LoopResult, type LoopShape, runBareLoop } from '../bare-loop.js'
import { measureAccuracy } from './accuracy.js'
import { closedLoop } from './closed-loop.js'
import { fixedRate } from './fixed-rate.js'
import { residentMegabytes } from './memory.js'
import type { BenchRun, RoundMetrics } from './results.js'
import { type Turn, takeTurns, unlessFailed } from './rounds.js'
import { type Server, startServer, untilQuiet, whileAwake } from './server.js'

export interface LoadPlan {
  readonly clients: number
  /** Requests a second for p50 and p99. Without it, they are the closed loop's. */
  readonly arrivalRate?: number
  /** Times --seconds. */
  readonly length: number
  /** The model takes most of the time, so a bare loop of it is measured too, as the ceiling. */
  readonly isSlow?: boolean
  /** For a workload where float32 is no ceiling. */
  readonly skipsBareLoop?: boolean
}

export async function measureLoad(benchRun: BenchRun, plan: LoadPlan): Promise<void> {
  const { clients, arrivalRate, isSlow } = plan
  const seconds = Math.ceil(benchRun.seconds * plan.length)
  const servers: Server[] = []
  const turns: Turn[] = []
  try {
    for (const { adapter, tuning, entry } of benchRun.participants) {
      entry.load = { clients, seconds, ...(arrivalRate && { arrivalRate }) }
      await unlessFailed(entry, async () => {
        const server = await startServer(adapter, benchRun.fixture, tuning, benchRun.folder)
        servers.push(server)
        await untilQuiet(server.tree)
        const megabytes = residentMegabytes(server.tree.pids())
        await whileAwake(server, async () => {
          await server.checkResponses()
          if (benchRun.fixture.scored)
            entry.accuracy = await measureAccuracy(server, benchRun.fixture, clients)
          const warmUp = Math.ceil(benchRun.seconds * (adapter.warmUp ?? 0.25))
          await closedLoop(server, { clients, seconds: warmUp, isWarmUp: true })
        })
        const measure = async (): Promise<RoundMetrics> => {
          const [cpuBefore, mainBefore] = [server.tree.cpuMs(), server.tree.mainThreadMs()]
          const load = await closedLoop(server, { clients, seconds, isSlow })
          const closed = {
            ...load,
            cpuMs: (server.tree.cpuMs() - cpuBefore) / (load.rate * seconds),
            mainThreadMs: (server.tree.mainThreadMs() - mainBefore) / (load.rate * seconds),
          }
          if (arrivalRate === undefined) return { ...closed, megabytes }
          await untilQuiet(server.tree)
          const open = await fixedRate(server, arrivalRate, seconds * 0.75)
          return { ...closed, ...open, failed: closed.failed + open.failed, megabytes }
        }
        turns.push({ entry, measure: () => whileAwake(server, measure) })
      })
    }
    if (isSlow && !plan.skipsBareLoop) turns.push(await bareLoopTurn(benchRun, clients, seconds))
    await takeTurns(turns, benchRun.rounds)
  } finally {
    await Promise.all(servers.map(({ tree }) => tree.stop()))
  }
}

async function bareLoopTurn(
  { fixture: { folder, row }, addEntry }: BenchRun,
  clients: number,
  seconds: number,
): Promise<Turn> {
  const loop = (shape: LoopShape, duration: number): Promise<LoopResult> =>
    runBareLoop({ ...shape, modelFile: join(folder, 'model.onnx'), row, seconds: duration })
  const shape = await fastestShape((candidate) => loop(candidate, seconds / 4), clients)
  const entry = addEntry('loop', 'Bare runtime loop')
  const { sessions: workers, threads, batchSize } = shape
  entry.tuning = { workers, threads, batchSize, delayMs: 0 }
  return { entry, measure: async () => ({ rate: (await loop(shape, seconds)).rowsPerSecond }) }
}
