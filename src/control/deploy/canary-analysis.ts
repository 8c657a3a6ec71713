// Decides whether a step of a rollout shows the new version to be broken or slow.
import { percentileOf, rounded } from '../../base/telemetry/load-test.js'
import { type Evidence, minLiveSamples } from '../../serving/traffic/canary-run.js'
import type { Spec } from './spec.js'

type Limits = Pick<Spec['rollout'], 'requests' | 'maxErrorRate' | 'maxLatencyRatio' | 'maxP90Ms'>

/** A pause of the garbage collector is no reason to roll back a model that takes a millisecond. */
const slackMs = 5
/** Before a step is over, a few slow calls could be chance. */
const minEarlySamples = 20
const standardErrors = 3

/** The reason to roll back, if there is one. Until the step `isOver`, only what is certain counts. */
export function rollbackReason(
  evidence: Evidence,
  limits: Limits,
  isOver: boolean,
): string | undefined {
  const { requests, errors, unconfirmed, lastError, timesMs, waitingMs, liveTimesMs } = evidence
  const allowed = limits.maxErrorRate * (isOver ? requests : Math.max(requests, limits.requests))
  if (errors > allowed) {
    return `It failed ${errors} of ${requests} requests that the live version served, over maxErrorRate (${limits.maxErrorRate}). The last: ${lastError}`
  }
  for (const kind of ['failed', 'invalid'] as const) {
    // Clients' own mistakes reach both versions, so the live version's share of them is allowed.
    const [count, liveMisses] = [Math.max(1, evidence.live.requests), evidence.live[kind]]
    const share = liveMisses / count
    const variance = requests * share * (1 - share) * (1 + requests / count)
    if (
      errors + unconfirmed[kind] >
      allowed + requests * share + standardErrors * Math.sqrt(variance)
    )
      return `It failed ${errors + unconfirmed[kind]} of ${requests} requests, and the live version ${liveMisses} of ${evidence.live.requests}. That is over maxErrorRate (${limits.maxErrorRate}). The last: ${lastError}`
  }
  const live = Float64Array.from(liveTimesMs).sort()
  const bounds = (live.length < minLiveSamples ? [] : [50, 90]).map((percent) => {
    const liveMs = percentileOf(live, percent)
    const why = `maxLatencyRatio (${limits.maxLatencyRatio}) times the live version's p${percent} of ${rounded(liveMs, 1)} ms, plus ${slackMs}`
    return { percent, ms: liveMs * limits.maxLatencyRatio + slackMs, why }
  })
  if (limits.maxP90Ms !== undefined)
    bounds.push({ percent: 90, ms: limits.maxP90Ms, why: 'maxP90Ms' })
  for (const { percent, ms, why } of bounds) {
    const known = [...timesMs, ...waitingMs.filter((it) => it > ms)]
    const [slow, count] = [known.filter((it) => it > ms).length, known.length]
    const share = 1 - percent / 100
    const byChance = count * share + standardErrors * Math.sqrt(count * share * (1 - share))
    if (slow > byChance && (isOver || count >= minEarlySamples))
      return `${slow} of its ${count} requests took over ${rounded(ms, 1)} ms, which is ${why}.`
  }
  return undefined
}
