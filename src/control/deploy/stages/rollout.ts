// The last stage: shadow and canary steps on live traffic, and then the promotion.
import { pause } from '../../../base/core/clock.js'
import { isRecord, sum } from '../../../base/core/collections.js'
import type { Lease, ModelVersion } from '../../../base/core/servable.js'
import { rounded, type Spread, spreadOf } from '../../../base/telemetry/load-test.js'
import { CanaryRun, type CanaryStep, mayHaveEffects } from '../../../serving/traffic/canary-run.js'
import { withRetired } from '../../../serving/traffic/ratings.js'
import { percentsOf } from '../../../serving/traffic/router.js'
import {
  type Edit,
  liveVersions,
  noTraffic,
  type Traffic,
} from '../../../storage/serving-record.js'
import { withDefault, withTraffic } from '../../edits.js'
import { modelNamed } from '../../management-service.js'
import { rollbackReason } from '../canary-analysis.js'
import { problemIn } from '../response-checks.js'
import { rejection, type Stage, type StageContext } from '../stage.js'

interface StepReport extends CanaryStep {
  readonly requests: number
  readonly usable: number
  /** Failed requests. The name is in the API and in stored records. */
  readonly faults: number
  readonly latencyMs: Spread<50 | 90>
  readonly liveLatencyMs: Spread<50 | 90>
  readonly passed: boolean
}

interface Progress {
  readonly steps: StepReport[]
  /** The versions that had traffic before it. */
  previous?: readonly string[]
  /** Why steps were left out. */
  note?: string
}

const pollMs = 100

export const rolloutStage: Stage = async (context) => {
  const { deployment, stage, staged, traffic } = context
  const earlier: Progress = { steps: [], ...stage.result }
  const progress = { ...earlier, steps: earlier.steps.filter(({ passed }) => passed) }
  stage.result = progress
  if (!deployment.isPromoting) {
    await tryOnTraffic((await staged.loaded()).entry, progress, context)
    context.signal.throwIfAborted()
    requireUsableResponses(progress, context)
    const live = traffic.standings(deployment.name).filter(({ status }) => status === 'deployed')
    progress.previous = live.map(({ version }) => version)
    deployment.isPromoting = true
    await context.save()
  }
  const outcome = await promote(progress.previous ?? [], context)
  const steps = progress.steps.map(
    ({ kind, percent, requests }) => `${kind} ${percent}% (${requests})`,
  )
  return [steps.join(', '), progress.note, outcome].filter(Boolean).join('; ')
}

function requireUsableResponses({ steps, note }: Progress, { deployment }: StageContext): void {
  const results = [...deployment.stages.map(({ result }) => result), ...steps]
  if (results.some((it) => isRecord(it) && Number(it.usable) > 0)) return
  throw rejection(
    `It has given no usable response${note ? ` (${note})` : ''}. Add "samples: FILE", or a list of inputs.`,
  )
}

async function tryOnTraffic(
  lease: Lease<ModelVersion>,
  progress: Progress,
  context: StageContext,
): Promise<void> {
  const { deployment, registry, router, clock } = context
  const { name, rollout, traffic } = deployment.spec
  if (!registry.has(name, undefined)) return
  if (lease.servable.settings.sequences !== undefined) {
    progress.note = 'no shadow or canary, since its requests come in sequences'
    return
  }
  const hasEffects = mayHaveEffects(lease.servable)
  if (hasEffects && rollout.shadow > 0)
    progress.note = 'no shadow, since its handler may have effects'
  const steps: CanaryStep[] = [
    { kind: 'shadow' as const, percent: hasEffects ? 0 : rollout.shadow },
    ...rollout.canary.map((percent) => ({
      kind: 'canary' as const,
      percent: Math.min(percent, rollout.percent),
    })),
  ].filter(
    (step, at, all) =>
      step.percent > 0 &&
      (all[at - 1]?.kind !== step.kind || all[at - 1]?.percent !== step.percent),
  )
  if (rollout.requireTraffic && steps.length === 0 && progress.note !== undefined)
    throw rejection(`requireTraffic is set, and there is ${progress.note}. Add a canary step.`)
  const done = progress.steps.filter(({ kind }) => steps.some((it) => it.kind === kind))
  const canary = new CanaryRun(lease, problemIn, clock)
  router.canaries.set(name, { canary, stickyHeader: traffic.stickyHeader || undefined })
  try {
    for (const step of steps.slice(done.length)) {
      const callsBefore = canary.calls
      await runStep(canary, step, progress, context)
      await context.save()
      if (canary.calls > callsBefore) continue
      progress.note = 'no live request came, so no further step was tried'
      return
    }
  } catch (error) {
    router.canaries.delete(name)
    canary.takeBack()
    throw error
  }
}

async function runStep(
  canary: CanaryRun,
  step: CanaryStep,
  { steps }: Progress,
  context: StageContext,
): Promise<void> {
  const { deployment, stage, clock, signal } = context
  const limits = deployment.spec.rollout
  const title = `${step.kind === 'shadow' ? 'Shadow' : 'Canary'} ${step.percent}%`
  const startedAt = clock.now()
  canary.begin(step)
  for (;;) {
    await pause(clock, pollMs, signal)
    const { evidence } = canary
    const { requests, usable, errors, unconfirmed, timesMs, waitingMs, liveTimesMs } = evidence
    const seconds = (clock.now() - startedAt) / 1000
    const hasEnough = requests >= limits.requests
    // A version that never responds is waited for, until it is late or its timeout fails it.
    const isSilent = requests === 0 && waitingMs.length > 0
    const isDue = seconds >= limits.minSeconds && (hasEnough || seconds >= limits.maxSeconds)
    const tooFew = `It got ${requests} of ${limits.requests} requests within maxSeconds (${limits.maxSeconds}), and requireTraffic is set.`
    const reason =
      rollbackReason(evidence, limits, isDue) ??
      (isDue && !hasEnough && limits.requireTraffic ? tooFew : undefined)
    stage.summary = `${title}: ${requests} of ${limits.requests} live requests`
    if (reason === undefined) canary.resume()
    if (reason === undefined && (!isDue || isSilent)) continue
    steps.push({
      ...step,
      requests,
      usable,
      faults: errors + unconfirmed.failed,
      latencyMs: spreadOf(timesMs, [50, 90]),
      liveLatencyMs: spreadOf(liveTimesMs, [50, 90]),
      passed: reason === undefined,
    })
    if (reason !== undefined) throw rejection(`${title}: ${reason}`)
    return
  }
}

/** It is one edit, so a promotion that was interrupted has either happened or not. */
async function promote(previous: readonly string[], context: StageContext): Promise<string> {
  const { deployment, staged, records, registrar, router, clock } = context
  const { name, version, spec } = deployment
  const { percent, tearDownPreviousAfter: wait } = spec.rollout
  const named = modelNamed(name)
  const isShared = percent < 100 && previous.length > 0
  const edit: Edit = (given) => {
    const { traffic = noTraffic, defaultVersion = version } = given
    const others = percentsOf(traffic.weights, defaultVersion).filter(([it]) => it !== version)
    const total = sum(others.map(([, share]) => share))
    const rest = others.map(
      ([it, share]) => [it, rounded((share / total) * (100 - percent), 6)] as const,
    )
    if (isShared)
      return withTraffic(given, { ...spec.traffic, weights: [...rest, [version, percent]] })
    const record = withDefault(withTraffic(given, spec.traffic), version)
    const reason = `Version ${version} replaced it.`
    const retire = (it: Traffic, other: string): Traffic =>
      withRetired(it, other, reason, clock.epoch(), wait ?? 0)
    return wait === undefined
      ? record
      : { ...record, traffic: previous.reduce(retire, record.traffic ?? noTraffic) }
  }
  await records.refresh()
  const isLive = liveVersions(records.get(named)).some(
    (it) => it.version === version && it.source.url === staged.request.url,
  )
  if (isLive) await records.edit(named, edit)
  else await registrar.commit(named, [(await staged.loaded()).id], edit)
  router.canaries.delete(name)
  return `version ${version} ${isShared ? `has ${percent}% of the traffic` : 'is the default'}`
}
