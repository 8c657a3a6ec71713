import { type Cancel, type Clock, settlesWithin, within } from '../../base/core/clock.js'
import { messageOf, type WorkerLoss } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { ModelObserver } from '../../base/core/metrics.js'
import { type Deferred, deferred, Mutex } from '../../base/core/mutex.js'
import type { ModelStatus, WorkerStatus } from '../../base/core/servable.js'
import type { ProviderChoice } from '../../runtime/wire/messages.js'
import type { WorkerUse } from '../scaling/autoscaler.js'
import type { Attachment, Scheduler } from '../scheduling/scheduler.js'
import type { Launch, ModelPlan } from './model-plan.js'
import { returnGraceMs } from './stuck-threads.js'

export interface PoolOptions {
  /** It is asked again after every step, since a load can change it. */
  readonly plan: ModelPlan
  readonly scheduler: Scheduler
  readonly clock: Clock
  readonly logger: Logger
  readonly observer: ModelObserver
  readonly startupTimeoutMs: number
  /** Rejects if no worker may start just now. */
  requireRoom(): Promise<void>
  /** A worker that was serving has died, hung or been dismissed. */
  onLoss(): void
  /** A thread could not be ended. `gone` resolves once it has returned, and never rejects. */
  onStuck(gone: Promise<void>): void
}

interface Member extends Launch {
  readonly startTime: Date
  state: 'loading' | 'serving' | 'stopping' | 'stuck'
  provider?: ProviderChoice
  attachment?: Attachment
  servingSince: number
  isAbandoned: boolean
  /** Resolves once it is gone, or has been stuck for a while. */
  readonly settled: Deferred
}

/** How long a handler's `dispose` may take. */
const disposeLimitMs = 10_000
const youngMs = 1000
const crashLoopLosses = 5

/** Starts and stops one model's workers until they match its plan. */
export class WorkerPool {
  readonly #members = new Set<Member>()
  readonly #turns = new Mutex()
  #readyAt = Number.POSITIVE_INFINITY
  #lastLoss: ModelStatus['lastLoss']
  #youngLosses = 0
  #loadMs = 0
  #isClosed = false

  constructor(private readonly options: PoolOptions) {}

  get serving(): number {
    return this.#inState('serving').length
  }

  /** As `Servable.readyAt`. A load that fails ends the wait too, so that nobody waits on retries. */
  get readyAt(): number {
    return this.#readyAt
  }

  /** Its workers load, but one after another dies at once, and none has lasted since. */
  get isCrashLooping(): boolean {
    if (this.#youngLosses < crashLoopLosses) return false
    const now = this.options.clock.now()
    return this.#inState('serving').every(({ servingSince }) => now - servingSince < youngMs)
  }

  get lastLoss(): ModelStatus['lastLoss'] {
    return this.#lastLoss
  }

  get use(): WorkerUse {
    const serving = this.#inState('serving')
    return {
      serving: serving.length,
      busy: serving.filter(({ attachment }) => attachment?.busy).length,
      present: this.#members.size,
      stopping: this.#inState('stopping').length,
      loadMs: this.#loadMs,
      residentBytes: Math.max(0, ...serving.map(({ worker }) => worker.residentBytes)),
    }
  }

  get computedMs(): Map<number, number> | undefined {
    const times = this.#inState('serving').map(
      ({ id, worker }) => [id, worker.computedMs ?? -1] as const,
    )
    return times.some(([, ms]) => ms < 0) ? undefined : new Map(times)
  }

  status(): WorkerStatus[] {
    return [...this.#members].map(({ id, worker, startTime, threads, provider, ...member }) => ({
      id,
      state: member.state === 'serving' ? activityOf(member.attachment) : member.state,
      startTime,
      threads: worker.threads ?? threads,
      pid: worker.pid,
      residentBytes: worker.residentBytes,
      executionProvider: provider?.name,
      deviceId: provider?.deviceId,
    }))
  }

  /** Resolves once the planned workers are warm. Rejects if one fails to load. Calls take turns. */
  reconcile(): Promise<void> {
    return this.#turns.run(() => this.#followPlan())
  }

  /** Resolves once the workers that are stopping now are gone, but for those that are stuck. */
  async settled(): Promise<void> {
    const leaving = [...this.#inState('stopping'), ...this.#inState('stuck')]
    await Promise.all(leaving.map((member) => member.settled.promise))
  }

  async close({ waitsForRuns = true } = {}): Promise<void> {
    this.#isClosed = true
    for (const member of this.#inState('loading')) this.#abandon(member)
    for (const member of this.#inState('serving')) {
      if (member.attachment?.busy && !waitsForRuns) this.#abandon(member)
      else this.#retire(member)
    }
    await this.settled()
  }

  async #followPlan(): Promise<void> {
    const { plan } = this.options
    while (!this.#isClosed) {
      const serving = this.#inState('serving')
      const misfit = serving.find(
        ({ worker, threads }) => !plan.isStateful && (worker.threads ?? threads) !== plan.threads,
      )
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
    await this.options.requireRoom().catch((error: unknown) => this.#loadFailed(error))
    if (this.#isClosed) return
    const loads = Array.from({ length: count }, () => this.#addWorker(replaced))
    const failure = (await Promise.allSettled(loads)).find(({ status }) => status === 'rejected')
    if (failure?.status === 'rejected' && !this.#isClosed) throw failure.reason
  }

  async #addWorker(replaced: Member | undefined): Promise<void> {
    const { plan, scheduler, clock, observer, startupTimeoutMs } = this.options
    const staying = [...this.#members].filter(
      (it) => ['loading', 'serving'].includes(it.state) && it !== replaced,
    )
    const member: Member = {
      ...plan.launch(staying.map(({ deviceId }) => deviceId)),
      startTime: new Date(),
      state: 'loading',
      servingSince: Number.POSITIVE_INFINITY,
      isAbandoned: false,
      settled: deferred(),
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
      this.#abandon(member)
      this.#loadFailed(error)
    }
    // Workers that load side by side slow each other down.
    this.#loadMs = Math.min(this.#loadMs || Infinity, clock.now() - startedAt)
    observer.workerLoaded(member.id, clock.now() - startedAt)
    if (this.serving === 0) this.#readyAt = clock.now()
    member.state = 'serving'
    member.servingSince = clock.now()
    member.attachment = scheduler.attach(member.worker, (loss) => this.#lose(member, loss))
    void member.worker.exited.then((loss) => this.#lose(member, loss))
    void member.worker.stopRequested?.then(() => this.#replace(member))
  }

  #loadFailed(error: unknown): never {
    this.#readyAt = Math.min(this.#readyAt, this.options.clock.now())
    throw error
  }

  #lose(member: Member, { kind, message, summary }: WorkerLoss): void {
    const { clock, logger, observer, onLoss } = this.options
    const wasServing = member.state === 'serving'
    // The clients in a retiring worker's last batch are also told that the log has the cause.
    if (wasServing || (message !== summary && !member.isAbandoned))
      logger.error({ worker: member.id }, `Worker ${member.id} is lost. ${message}`)
    // One that was finishing its last batch would never get to its dispose().
    this.#abandon(member)
    if (!wasServing) return
    this.#lastLoss = { cause: message, time: new Date() }
    this.#youngLosses = clock.now() - member.servingSince < youngMs ? this.#youngLosses + 1 : 0
    observer.workerLost(kind)
    onLoss()
  }

  #replace(member: Member): void {
    if (member.state !== 'serving') return
    const { logger, onLoss } = this.options
    logger.warn({ worker: member.id }, `Worker ${member.id} got a signal to stop, and is replaced.`)
    this.#retire(member)
    onLoss()
  }

  #retire(member: Member): void {
    const stop = async (): Promise<void> => {
      await member.attachment?.detach()
      const cancel: Cancel = this.options.clock.after(disposeLimitMs, () => this.#abandon(member))
      await member.worker.stop().finally(cancel)
    }
    void this.#stop(member, stop)
  }

  #abandon(member: Member): void {
    if (member.isAbandoned || !this.#members.has(member)) return
    const { clock, onStuck } = this.options
    member.isAbandoned = true
    void member.attachment?.detach()
    const gone = this.#stop(member, () => member.worker.terminate())
    const setAside = (): void => {
      if (member.state !== 'stuck') onStuck(gone)
      member.state = 'stuck'
    }
    if (member.worker.isStuck) setAside()
    void settlesWithin(clock, returnGraceMs, gone).then((isGone) => {
      // A handler can block in native code of its own, which nothing reports.
      if (!isGone) setAside()
      member.settled.resolve()
    })
  }

  async #stop(member: Member, end: () => Promise<void>): Promise<void> {
    const { logger, observer } = this.options
    const wasServing = member.state === 'serving'
    member.state = 'stopping'
    if (wasServing && this.serving === 0) this.#readyAt = Number.POSITIVE_INFINITY
    await end().catch((error: unknown) =>
      logger.error(`Worker ${member.id} did not stop: ${messageOf(error)}`),
    )
    this.#members.delete(member)
    observer.workerEnded(member.id)
    member.settled.resolve()
  }

  #inState(state: Member['state']): Member[] {
    return [...this.#members].filter((member) => member.state === state)
  }
}

function activityOf(attachment: Attachment | undefined): 'busy' | 'idle' {
  return attachment?.busy ? 'busy' : 'idle'
}
