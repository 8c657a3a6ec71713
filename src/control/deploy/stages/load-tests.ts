import type { SettingsChange } from '../../../base/core/model-settings.js'
import { measure, type Send } from '../../../base/measure/closed-loop.js'
import { bestLevel, curveOf, isWithin, type Level, levelOf } from '../../../base/measure/curve.js'
import { spreadOf } from '../../../base/measure/statistics.js'
import { memoryPerWeightByte } from '../../../serving/scaling/cpu-budget.js'
import { sendInTurn } from '../model-calls.js'
import type { Spec } from '../spec.js'
import { rejection, type Stage, type StageContext } from '../stage.js'
import { noteSettings } from './load.js'

export const stressPercents = [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99] as const

export const stressStage: Stage = async (work) => {
  const { deployment, stage, contender, examples, clock, signal } = work
  const [{ stress }, samples] = [deployment.spec, await examples('samples')]
  if (stress === undefined || samples === undefined)
    return { skipped: stress ? 'No samples' : 'Turned off' }
  const { servable } = (await contender.loaded()).entry
  const send = await sendInTurn(servable, samples.slice(0, stress.requests), signal)
  const show = (answered: number): void => {
    stage.summary = `${answered} of ${stress.requests} requests`
  }
  const { requests, failed, firstFailure, timesMs } = await measure(send, stress, clock, show)
  const latencyMs = spreadOf(timesMs, stressPercents)
  stage.result = { requests, failed, concurrency: stress.concurrency, latencyMs }
  if (failed > stress.maxFailures)
    throw rejection(
      `${failed} of ${requests} requests failed, over maxFailures (${stress.maxFailures}). The first: ${firstFailure}`,
    )
  if ((latencyMs.p99 ?? Infinity) > (stress.maxP99Ms ?? Infinity))
    throw rejection(`Its p99 is ${latencyMs.p99} ms, over maxP99Ms (${stress.maxP99Ms}).`)
  const [mean, p50, p99] = [latencyMs.mean, latencyMs.p50, latencyMs.p99].map((ms) =>
    ms?.toFixed(1),
  )
  return `${requests} requests, ${failed} failed; mean ${mean} ms, p50 ${p50}, p99 ${p99}`
}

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
  const send = await sendInTurn(servable, samples.slice(0, plan.requests), signal)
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
function workerCounts({ machine, deployment }: StageContext): number[] {
  const byMemory =
    machine.memoryBytes / 4 / ((deployment.archive?.bytes ?? 1) * memoryPerWeightByte)
  return [1, 2, 4, 8, 16].filter(
    (count) => count === 1 || count <= Math.min(machine.cpus, byMemory),
  )
}

/** From the most clients down, to the first level that meets the budget: fewer would not get more done. */
async function bestThroughput(
  title: string,
  send: Send,
  plan: Plan,
  work: StageContext,
): Promise<number> {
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
  { stage, clock }: StageContext,
): Promise<Level> {
  stage.summary = `${title}, concurrency ${concurrency}`
  const load = {
    concurrency,
    requests: Math.max(plan.requests, concurrency),
    limitMs: plan.seconds * 1000,
  }
  return levelOf(concurrency, await measure(send, load, clock))
}
