import { measure } from '../../../base/measure/closed-loop.js'
import { spreadOf } from '../../../base/measure/statistics.js'
import { sender } from '../asking.js'
import { rejection, type Stage } from '../stage.js'

export const stressPercents = [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99] as const

export const stressStage: Stage = async (work) => {
  const { deployment, stage, contender, examples, clock, signal } = work
  const [{ stress }, samples] = [deployment.spec, await examples('samples')]
  if (stress === undefined || samples === undefined)
    return { skipped: stress ? 'No samples' : 'Turned off' }
  const { servable } = (await contender.loaded()).entry
  const send = await sender(servable, samples.slice(0, stress.requests), signal)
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
