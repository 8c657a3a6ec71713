import { existsSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { pause, unlessAborted } from '../../base/core/clock.js'
import { explain, ServeError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { deferred, type Mutex } from '../../base/core/mutex.js'
import { modelNamed } from '../management-service.js'
import { isTransient } from '../serving-records.js'
import { type Examples, hasLabel, openExamples } from './examples.js'
import { type Deployment, redactSpec, type StageName, type StageRecord } from './record.js'
import type { DeployDependencies, Stage, StageContext } from './stage.js'
import { StagedVersion } from './staged-version.js'
import { fetchStage } from './stages/fetch.js'
import { loadStage } from './stages/load.js'
import { profileStage, stressStage } from './stages/load-tests.js'
import { quantizeStage } from './stages/quantize.js'
import { rolloutStage } from './stages/rollout.js'
import { scoreStage } from './stages/score.js'
import { storeStage } from './stages/store.js'

const stages: Readonly<Record<StageName, Stage>> = {
  fetch: fetchStage,
  quantize: quantizeStage,
  store: storeStage,
  load: loadStage,
  stress: stressStage,
  profile: profileStage,
  score: scoreStage,
  rollout: rolloutStage,
}

const retryWaitsMs = [1000, 4000, 15_000, 40_000]
const mostInterruptions = 3

export interface PipelineHooks {
  save(): Promise<void>
  /** Deployments take turns at it, for every stage before the rollout. */
  readonly processor: Mutex
}

/** Takes one deployment from the stage that it has reached to its end. */
export class Pipeline {
  readonly #stopping = new AbortController()
  readonly #examples = new Map<string, Examples>()
  readonly #contender: StagedVersion
  readonly #folders: StageContext['folders']
  readonly #logger: Logger
  #stoppedFor: 'cancel' | 'shutdown' | undefined
  #tryStartedAt: number | undefined

  constructor(
    readonly deployment: Deployment,
    private readonly tools: DeployDependencies,
    private readonly hooks: PipelineHooks,
  ) {
    const root = join(tools.workFolder, deployment.id)
    this.#folders = { root, fetched: join(root, 'fetched'), quantized: join(root, 'quantized') }
    this.#contender = new StagedVersion(deployment, tools.registrar, this.#stopping.signal)
    this.#logger = tools.loggerFor(modelNamed(deployment.name), deployment.version)
  }

  /** How long the try that is under way has taken. */
  get runningMs(): number {
    return this.#tryStartedAt === undefined ? 0 : this.tools.clock.now() - this.#tryStartedAt
  }

  stop(reason: 'cancel' | 'shutdown'): void {
    if (reason === 'cancel' && this.deployment.isPromoting) return
    this.#stoppedFor ??= reason
    this.#stopping.abort(new ServeError('CANCELLED', 'It was cancelled.'))
  }

  /** Never rejects. After a shutdown, the record is left for the next start. */
  async run(): Promise<void> {
    const { deployment, tools } = this
    const error = await this.#runStages().catch((thrown: unknown) => explain(thrown))
    tools.router.canaries.delete(deployment.name)
    await this.#contender.unload()
    for (const examples of this.#examples.values()) await examples.release()
    const current = deployment.stages.find(({ state }) => state === 'running')
    if (error !== undefined && this.#stoppedFor === 'shutdown') {
      if (current !== undefined) current.state = 'pending'
    } else {
      await rm(this.#folders.root, { recursive: true, force: true }).catch(() => {})
      this.#finish(error, current)
    }
    await this.hooks.save().catch((fault: unknown) => this.#logger.error(explain(fault)))
  }

  #finish(error: string | undefined, stage: StageRecord | undefined): void {
    const { deployment } = this
    const state = error === undefined ? 'succeeded' : this.#stoppedFor ? 'cancelled' : 'failed'
    const cause = state === 'cancelled' ? 'It was cancelled.' : error
    if (stage !== undefined) Object.assign(stage, { state, summary: cause })
    Object.assign(deployment, {
      state,
      error: cause,
      finishedAt: this.tools.clock.epoch(),
      spec: redactSpec(deployment.spec),
    })
    if (cause === undefined) this.#logger.info(`Deployment ${deployment.id} is live.`)
    else this.#logger.warn(`Deployment ${deployment.id} is rolled back. ${cause}`)
  }

  async #runStages(): Promise<undefined> {
    const { deployment } = this
    if (deployment.stages.some(({ state }) => state === 'running')) deployment.interruptions += 1
    if (deployment.interruptions >= mostInterruptions && !deployment.isPromoting) {
      throw new Error(
        `The server died ${deployment.interruptions} times in this stage. If the model crashes it, put "isolation: process" in its config.`,
      )
    }
    const isFolderLost = deployment.archive === undefined && !existsSync(this.#folders.root)
    // An earlier version's load stage did not look at the answers.
    const isUnchecked = ({ name, result }: StageRecord): boolean =>
      name === 'load' && result === undefined && !deployment.isPromoting
    const left = deployment.stages.filter(
      (it) => isFolderLost || isUnchecked(it) || !['succeeded', 'skipped'].includes(it.state),
    )
    for (const stage of left) stage.state = 'pending'
    const { processor } = this.hooks
    const [othersTurns, turn] = [processor.idle(), deferred()]
    void processor.run(() => turn.promise)
    try {
      await unlessAborted(othersTurns, this.#stopping.signal)
      for (const stage of left) {
        if (stage.name === 'rollout') turn.resolve()
        await this.#runStage(stage)
      }
    } finally {
      turn.resolve()
    }
    return undefined
  }

  async #runStage(stage: StageRecord): Promise<void> {
    const { clock } = this.tools
    const { signal } = this.#stopping
    for (let retries = 0; ; retries++) {
      try {
        const outcome = await this.#attempt(stage)
        stage.state = typeof outcome === 'string' ? 'succeeded' : 'skipped'
        stage.summary = typeof outcome === 'string' ? outcome : outcome.skipped
        this.deployment.interruptions = 0
        this.#logger.info(
          `Deployment ${this.deployment.id}: ${stage.name} ${stage.state}. ${stage.summary}`,
        )
        return
      } catch (error) {
        // What has passed every check is seen through, however long its store is away.
        const waitMs =
          retryWaitsMs[retries] ?? (this.deployment.isPromoting ? retryWaitsMs.at(-1) : undefined)
        if (!isTransient(error) || waitMs === undefined || signal.aborted) throw error
        stage.summary = `Trying again in ${waitMs / 1000} s. ${explain(error)}`
        this.#logger.warn(
          `Deployment ${this.deployment.id}: ${stage.name} failed. ${stage.summary}`,
        )
        await pause(clock, waitMs, signal)
      }
    }
  }

  async #attempt(stage: StageRecord): ReturnType<Stage> {
    const { deployment, tools } = this
    const { signal } = this.#stopping
    const { store = tools.defaultStore } = deployment.spec
    signal.throwIfAborted()
    Object.assign(stage, { state: 'running', attempts: stage.attempts + 1, summary: undefined })
    // This also saves how the stage before it ended.
    await this.hooks.save()
    this.#logger.info(`Deployment ${deployment.id}: ${stage.name} started.`)
    this.#tryStartedAt = tools.clock.now()
    try {
      return await stages[stage.name]({
        ...tools,
        deployment,
        stage,
        signal,
        contender: this.#contender,
        folders: this.#folders,
        store: /^file:/i.test(store) ? fileURLToPath(store) : store,
        examples: (kind) => this.#open(kind),
        save: this.hooks.save,
      })
    } finally {
      stage.durationMs += Math.round(this.runningMs)
      this.#tryStartedAt = undefined
    }
  }

  async #open(kind: 'samples' | 'data'): Promise<Examples['all'] | undefined> {
    const { samples, score } = this.deployment.spec
    const [key, source] = kind === 'samples' ? ['samples', samples] : ['score.data', score?.data]
    if (source === undefined) return undefined
    const examples =
      this.#examples.get(key) ??
      (await openExamples(source, key, this.tools.files, this.#stopping.signal))
    this.#examples.set(key, examples)
    const unlabelled = examples.all.find((it) => !hasLabel(it))
    if (kind === 'samples' || score?.scorer !== undefined || unlabelled === undefined)
      return examples.all
    const detail =
      'Write each item as {"input": ..., "label": ...}, put each file in a subfolder named for its label, or name a score.scorer.'
    throw new ServeError('BAD_REQUEST', `${unlabelled.origin} has no label`, detail)
  }
}
