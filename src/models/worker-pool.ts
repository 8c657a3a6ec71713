import { type Cancel, type Clock, within } from '../core/clock.js'
import { messageOf } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { ModelObserver } from '../core/observer.js'
import type { WorkerStatus } from '../core/servable.js'
import type { Attachment, Batcher } from '../scheduling/batcher.js'
import type { LoadReport, ProviderChoice } from '../wire/messages.js'
import type { Worker } from '../workers/worker.js'

export interface Launch {
  readonly id: number
  readonly worker: Worker
  readonly threads: number
  readonly deviceId: number | undefined
}

/** What the pool should hold. It is asked again after every step, since a load can change it. */
export interface PoolPlan {
  readonly workers: number
  readonly threads: number
  /** False until one worker has shown that the model loads, and on what. */
  readonly isProven: boolean
  launch(devicesInUse: readonly (number | undefined)[]): Launch
  learn(report: LoadReport): void
}

export interface PoolOptions {
  readonly plan: PoolPlan
  readonly batcher: Batcher
  readonly clock: Clock
  readonly logger: Logger
  readonly observer: ModelObserver
  readonly startupTimeoutMs: number
  /** A worker that was serving has died or hung. */
  onLoss(): void
}

interface Member extends Launch {
  readonly startTime: Date
  state: 'loading' | 'serving' | 'stopping'
  provider: ProviderChoice | undefined
  attachment: Attachment | undefined
  isAbandoned: boolean
  /** Set once it is stopping; resolves when it is gone. */
  gone: Promise<void> | undefined
}

/** How long a handler's `dispose` may take. */
const disposeLimitMs = 10_000

/** Starts and stops one model's workers until they match its plan. */
export class WorkerPool {
  readonly #options: PoolOptions
  readonly #members = new Set<Member>()
  #lastTurn: Promise<unknown> = Promise.resolve()
  #readyAt = Number.POSITIVE_INFINITY
  #isClosed = false

  constructor(options: PoolOptions) {
    this.#options = options
  }

  get serving(): number {
    return this.#inState('serving').length
  }

  /** As `Servable.readyAt`. A load that fails ends the wait too, so that nobody waits on retries. */
  get readyAt(): number {
    return this.#readyAt
  }

  status(): WorkerStatus[] {
    return [...this.#members].map(({ id, state, startTime, threads, provider, attachment }) => ({
      id,
      state: state === 'serving' ? (attachment?.busy ? 'busy' : 'idle') : state,
      startTime,
      threads,
      executionProvider: provider?.name,
      deviceId: provider?.deviceId,
    }))
  }

  /** Resolves once the planned workers are warm. Rejects if one fails to load. Calls take turns. */
  reconcile(): Promise<void> {
    const turn = this.#lastTurn.then(() => this.#followPlan())
    this.#lastTurn = turn.catch(() => {})
    return turn
  }

  /** Resolves once the workers that are stopping now are gone, but for those that hang. */
  async settled(): Promise<void> {
    await Promise.all([...this.#members].map((member) => member.isAbandoned || member.gone))
  }

  async close(): Promise<void> {
    this.#isClosed = true
    for (const member of this.#inState('loading')) this.#abandon(member)
    for (const member of this.#inState('serving')) this.#retire(member)
    await Promise.all([...this.#members].map((member) => member.gone))
  }

  async #followPlan(): Promise<void> {
    const { plan } = this.#options
    while (!this.#isClosed) {
      const serving = this.#inState('serving')
      const misfit = serving.find((member) => member.threads !== plan.threads)
      const surplus = serving.length > plan.workers ? (misfit ?? serving.at(-1)) : undefined
      if (surplus !== undefined) {
        this.#retire(surplus)
      } else if (serving.length < plan.workers) {
        await this.#addWorkers(plan.isProven ? plan.workers - serving.length : 1)
      } else if (misfit !== undefined) {
        // A session's thread count is fixed, so a new share takes a new worker, warm first.
        await this.#addWorkers(1, misfit)
      } else {
        return
      }
    }
    throw new Error('The model was unloaded before its workers were ready.')
  }

  async #addWorkers(count: number, replaced?: Member): Promise<void> {
    const loads = Array.from({ length: count }, () => this.#addWorker(replaced))
    const failure = (await Promise.allSettled(loads)).find(({ status }) => status === 'rejected')
    if (failure?.status === 'rejected' && !this.#isClosed) throw failure.reason
  }

  async #addWorker(replaced: Member | undefined): Promise<void> {
    const { plan, batcher, clock, observer, startupTimeoutMs } = this.#options
    const staying = [...this.#members].filter((it) => it.state !== 'stopping' && it !== replaced)
    const member: Member = {
      ...plan.launch(staying.map(({ deviceId }) => deviceId)),
      startTime: new Date(),
      state: 'loading',
      provider: undefined,
      attachment: undefined,
      isAbandoned: false,
      gone: undefined,
    }
    this.#members.add(member)
    const startedAt = clock.now()
    try {
      const late = (): Error =>
        new Error(`The worker did not load within startupTimeout (${startupTimeoutMs / 1000} s).`)
      const report = await within(clock, startupTimeoutMs, member.worker.load(), late)
      if (member.state !== 'loading') return
      plan.learn(report)
      member.provider = report.provider
    } catch (error) {
      this.#readyAt = Math.min(this.#readyAt, clock.now())
      this.#abandon(member)
      throw error
    }
    observer.workerLoaded(member.id, clock.now() - startedAt)
    if (this.serving === 0) this.#readyAt = clock.now()
    member.state = 'serving'
    member.attachment = batcher.attach(member.worker, (cause) => this.#lose(member, cause))
    void member.worker.exited.then((cause) => this.#lose(member, cause))
  }

  #lose(member: Member, cause: string): void {
    if (member.state !== 'serving') {
      // It hung while finishing its last batch, and would never get to its dispose().
      void member.worker.abandon()
      return
    }
    this.#options.logger.error({ worker: member.id }, `Worker ${member.id} is lost. ${cause}`)
    void member.attachment?.detach()
    this.#abandon(member)
    this.#options.onLoss()
  }

  #retire(member: Member): void {
    this.#stop(member, async () => {
      await member.attachment?.detach()
      const cancel: Cancel = this.#options.clock.after(
        disposeLimitMs,
        () => void member.worker.abandon(),
      )
      await member.worker.stop().finally(cancel)
    })
  }

  #abandon(member: Member): void {
    member.isAbandoned = true
    this.#stop(member, () => member.worker.abandon())
  }

  #stop(member: Member, end: () => Promise<void>): void {
    if (member.state === 'stopping') return
    const { logger, observer } = this.#options
    const wasServing = member.state === 'serving'
    member.state = 'stopping'
    if (wasServing && this.serving === 0) this.#readyAt = Number.POSITIVE_INFINITY
    member.gone = end()
      .catch((error: unknown) =>
        logger.error(`Worker ${member.id} did not stop: ${messageOf(error)}`),
      )
      .then(() => {
        this.#members.delete(member)
        observer.workerEnded(member.id)
      })
  }

  #inState(state: Member['state']): Member[] {
    return [...this.#members].filter((member) => member.state === state)
  }
}
