import { messageOf, type WorkerLoss } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { MetricSample } from '../../base/core/metrics.js'
import type { BatchRunner, ReportOutcome } from '../../base/core/worker.js'
import { cpuMsOf } from '../../base/system/processes.js'
import type {
  ChunkAck,
  FromWorker,
  LoadReport,
  RunLimits,
  WorkerEvent,
  WorkerSpec,
} from '../../runtime/wire/messages.js'
import type { WorkerProcess } from './worker-process.js'

export interface WorkerOptions<Spec = WorkerSpec> {
  readonly spec: Spec
  readonly logger: Logger
  /** The environment variables that the handler does not get. */
  readonly hiddenVariables: readonly string[]
  /** Asked for each batch, because settings can change while a worker runs. */
  runLimits(): RunLimits
  onMetric(sample: MetricSample): void
}

/** One life of one worker, as the server sees it. A restart is a new `Worker`. A subclass carries its tasks. */
export abstract class Worker<
  Options extends WorkerOptions<unknown> = WorkerOptions<unknown>,
  Task = unknown,
> implements BatchRunner
{
  /** Resolves with the cause when the worker is gone, for whatever reason. */
  abstract readonly exited: Promise<WorkerLoss>
  /** It is being terminated, but is inside a native call that nothing can interrupt. */
  isStuck = false
  /** Undefined for a thread. */
  protected child: WorkerProcess | undefined
  protected report: ReportOutcome | undefined
  protected onProgress: (() => void) | undefined
  protected pending: { resolve(value: unknown): void; reject(error: Error): void } | undefined
  protected ended: Promise<void> | undefined
  #loss: WorkerLoss | undefined

  constructor(protected readonly options: Options) {}

  /** Resolves once the model is warm. Call it once, before anything else. */
  abstract load(): Promise<LoadReport>

  abstract run(...batch: Parameters<BatchRunner['run']>): ReturnType<BatchRunner['run']>

  /** Resolves if someone outside the server asks the worker to stop. It serves on until `stop`. */
  get stopRequested(): Promise<void> | undefined {
    return this.child?.stopRequested
  }

  /** The process that it runs in. */
  get pid(): number | undefined {
    return (this.child ?? process).pid
  }

  /** 0 for a thread, which has no memory of its own to measure. */
  get residentBytes(): number {
    return this.child?.residentBytes ?? 0
  }

  /** The time in which it has not been waiting. Undefined if that cannot be told. */
  get computedMs(): number | undefined {
    return cpuMsOf(this.pid)
  }

  /** Set if it follows its model's share of the cores as it runs. */
  get threads(): number | undefined {
    return undefined
  }

  /** Lets the handler clean up, if it has a step for that, and ends the worker. Only for one that is free. */
  stop(): Promise<void> {
    return this.terminate()
  }

  /** Ends the worker as soon as that is safe, whatever it is doing. */
  terminate(): Promise<void> {
    this.ended ??= this.end()
    return this.ended
  }

  protected async end(): Promise<void> {
    await this.child?.kill()
  }

  /** Does nothing if the worker is gone. */
  protected abstract send(message: Task | ChunkAck): void

  /** Settles after the events that the task sent have been handled. */
  protected call<Result>(task: Task): Promise<Result> {
    if (this.#loss !== undefined) return Promise.reject(this.#loss)
    return new Promise((resolve, reject) => {
      this.pending = { resolve, reject }
      this.send(task)
    })
  }

  /** The worker is gone: this fails the task in progress, and every later one. */
  protected lost(loss: WorkerLoss): WorkerLoss {
    this.#loss = loss
    this.pending?.reject(loss)
    void this.terminate()
    return loss
  }

  protected receive(message: FromWorker): void {
    switch (message.kind) {
      case 'result':
        this.pending?.resolve(message.value)
        break
      case 'error':
        this.pending?.reject(new Error(message.message))
        break
      case 'outcomes':
        for (const [index, outcome] of message.outcomes) this.report?.(index, outcome)
        break
      case 'chunk': {
        const { index, payload } = message
        const wantsMore = this.report?.(index, { kind: 'chunk', payload }) ?? false
        this.send({ kind: 'ack', index, wantsMore })
        break
      }
      case 'progress':
        this.onProgress?.()
        break
      case 'metric':
        this.options.onMetric(message.sample)
        break
      case 'log':
        this.#log(message)
    }
  }

  /** pino throws on some fields that a client's JSON can hold. */
  #log({ level, fields, message }: Extract<WorkerEvent, { kind: 'log' }>): void {
    const { logger } = this.options
    try {
      logger[level](fields, message)
    } catch (error) {
      logger[level](`${message} (Its fields could not be logged: ${messageOf(error)})`)
    }
  }
}
