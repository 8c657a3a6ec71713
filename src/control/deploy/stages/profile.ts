import type { SettingsChange } from '../../../base/core/model-settings.js'
import { measure, type Send } from '../../../base/measure/closed-loop.js'
import { bestLevel, curveOf, isWithin, type Level, levelOf } from '../../../base/measure/curve.js'
import { memoryPerWeightByte } from '../../../serving/models/cpu-budget.js'
import { sender } from '../asking.js'
import type { Spec } from '../spec.js'
import type { Stage, Work } from '../stage.js'
import { noteSettings } from './load.js'

type Plan = NonNullable<Spec['profile']>

interface Setting {
  readonly batchSize: number
  readonly workers: number
  /** Of its best level within the budget. */
  readonly throughput: number
}

export const profileStage: Stage = async (work) => {
  const { deployment, stage, contender, signal } = work
  const [{ profile: plan }, samples] = [deployment.spec, await work.examples('samples')]
  if (plan === undefined || samples === undefined)
    return { skipped: plan ? 'No samples' : 'Turned off' }
  const { servable } = (await contender.loaded()).entry
  const send = await sender(servable, samples.slice(0, plan.requests), signal)
  const own = servable.status()
  const changeTo = ({ batchSize, workers }: Omit<Setting, 'throughput'>): SettingsChange => ({
    batchSize,
    maxBatchDelayMs: own.maxBatchDelayMs,
    workers: { minWorkers: workers, maxWorkers: workers },
  })

  const levels: Level[] = []
  for (const concurrency of plan.concurrency)
    levels.push(await levelAt(concurrency, 'Its own settings', send, plan, work))
  const curve = curveOf(levels, plan.latencyBudgetMs)
  const throughput = bestLevel(levels, plan.latencyBudgetMs)?.throughput ?? 0
  const usual = { batchSize: own.batchSize, workers: own.workers.length, throughput }
  const settings: Setting[] = [usual]
  for (const workers of plan.workers ?? workerCounts(work)) {
    // Requests that cannot share a run go one at a time whatever the size.
    for (const batchSize of own.joining?.joined === false ? [own.batchSize] : plan.batchSizes) {
      if (settings.some((it) => it.workers === workers && it.batchSize === batchSize)) continue
      await servable.update(changeTo({ batchSize, workers }))
      const title = `Batch size ${batchSize}, workers ${workers}`
      settings.push({
        batchSize,
        workers,
        throughput: await bestThroughput(title, send, plan, work),
      })
    }
  }
  const best = settings.reduce((most, it) => (it.throughput > most.throughput ? it : most))
  const isApplied = plan.apply && best !== usual
  stage.result = { ...curve, settings, best, applied: isApplied }
  deployment.change = isApplied ? changeTo(best) : undefined
  // A default, such as "as many workers as are fastest", cannot be set again.
  await contender.unload()
  noteSettings((await contender.loaded()).entry.servable, work)
  const within = plan.latencyBudgetMs === undefined ? '' : ` within ${plan.latencyBudgetMs} ms`
  const found = `batch size ${best.batchSize}, workers ${best.workers}: ${best.throughput.toFixed(1)}`
  return `${throughput.toFixed(1)} a second${within}${best.throughput > 0 ? `; best at ${found}` : ''}${isApplied ? ', applied' : ''}`
}

/** Powers of two, within the cores and a quarter of the memory. */
function workerCounts({ machine, deployment }: Work): number[] {
  const byMemory =
    machine.memoryBytes / 4 / ((deployment.archive?.bytes ?? 1) * memoryPerWeightByte)
  return [1, 2, 4, 8, 16].filter(
    (count) => count === 1 || count <= Math.min(machine.cpus, byMemory),
  )
}

/** From the most clients down, to the first level that meets the budget: fewer would not get more done. */
async function bestThroughput(title: string, send: Send, plan: Plan, work: Work): Promise<number> {
  for (const concurrency of plan.concurrency.toSorted((one, other) => other - one)) {
    const level = await levelAt(concurrency, title, send, plan, work)
    if (isWithin(level, plan.latencyBudgetMs)) return level.throughput
  }
  return 0
}

async function levelAt(
  concurrency: number,
  title: string,
  send: Send,
  plan: Plan,
  { stage, clock }: Work,
): Promise<Level> {
  stage.summary = `${title}, concurrency ${concurrency}`
  const load = {
    concurrency,
    requests: Math.max(plan.requests, concurrency),
    limitMs: plan.seconds * 1000,
  }
  return levelOf(concurrency, await measure(send, load, clock))
}
