import { cpus } from 'node:os'
import type { Servable } from '../../core/servable.js'
import { summarise } from '../../service/summary.js'
import { answerTo } from '../asking.js'
import type { Stage, Work } from '../stage.js'

const mostTried = 20

export const loadStage: Stage = async (work) => {
  const { contender, stage, signal } = work
  const samples = (await work.examples('samples'))?.slice(0, mostTried) ?? []
  // On a thread, a crash inside the runtime would take the live version with it.
  stage.summary = 'Trying it in a process of its own'
  await contender.inProcess(undefined, async ({ lease }) => {
    for (const sample of samples) await answerTo(lease.servable, sample, 'The model', signal)
  })
  stage.summary = 'Starting its workers'
  const { servable } = (await contender.loaded()).lease
  noteSettings(servable, work)
  return `Warm, ${summarise(servable.status())}`
}

export function noteSettings(servable: Servable, { deployment, machine }: Work): void {
  const { handler, workers, minWorkers, maxWorkers, batchSize, maxBatchDelayMs, settings } =
    servable.status()
  const { threads, executionProvider } = workers[0] ?? {}
  deployment.settings = {
    handler,
    minWorkers,
    maxWorkers,
    threadsPerWorker: threads,
    batchSize,
    maxBatchDelay: maxBatchDelayMs,
    isolation: settings.isolation,
  }
  const system = `${process.platform} ${process.arch}`
  deployment.hardware = { cpu: cpus()[0]?.model, ...machine, system, executionProvider }
}
