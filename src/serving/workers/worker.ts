import { messageOf, type WorkerLoss } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { MetricSample } from '../../base/core/metrics.js'
import type { BatchRunner, OnProgress, ReportOutcome } from '../../base/core/worker.js'
import { runnableMsOf } from '../../base/system/processes.js'
import type {
  ChunkAck,
  FromWorker,
  LoadReport,
  RunLimits,
  WorkerEvent,
  WorkerSpec,
} from '../../runtime/wire/messages.js'
import type { WorkerProcess } from '../hosts/worker-process.js'

export interface WorkerOptions<Spec = WorkerSpec> {
  readonly spec: Spec
  readonly logger: Logger
  /** The environment variables that the handler does not get. */
  readonly hiddenVariables: readonly string[]
  /** Asked for each batch, because settings can change while a worker runs. */
  runLimits(): RunLimits
  onMetric(sample: MetricSample): void
}

/** One life of one worker, as its model sees it. A restart is a new one. */
export interface ModelWorker {
  /** Resolves with the cause when the worker is gone, for whatever reason. */
  readonly exited: Promise<WorkerLoss>
  /** Resolves if it should be replaced, with what completes "Worker 1 ...". It serves on until `stop`. */
  readonly stopRequested: Promise<string> | undefined
  /** Each takes one batch at a time. */
  readonly runners: readonly BatchRunner[]
  /** It is inside a native call that nothing can interrupt. */
  readonly isStuck: boolean
  /** The process that it runs in. */
  readonly pid: number | undefined
  /** Of that process, or 0 if it is the server's. */
  readonly residentBytes: number
  /** Its time on a core, or waiting for one. Undefined if that cannot be told. */
  readonly computedMs: number | undefined
  /** Set if it follows its model's share of the cores as it runs. */
  readonly threads: number | undefined
  /** Resolves once the model is warm. Call it once, before anything else. */
  load(): Promise<LoadReport>
  /** Lets the handler clean up, if it has a step for that, and ends the worker. Only for one that is free. */
  stop(): Promise<void>
  /** Ends the worker as soon as that is safe, whatever it is doing. */
  terminate(): Promise<void>
}

/** A worker that does one task at a time. A subclass carries the tasks. */
export abstract class Worker<Options extends WorkerOptions<unknown>, Task>
  implements ModelWorker, BatchRunner
{
  abstract readonly exited: Promise<WorkerLoss>
  readonly runners = [this]
  isStuck = false
  isRepeatable = false
  /** Set if the process is this worker's alone. */
  protected child: WorkerProcess | undefined
  protected report: ReportOutcome | undefined
  protected onProgress: OnProgress | undefined
  protected pending: { resolve(value: unknown): void; reject(error: Error): void } | undefined
  protected ended: Promise<void> | undefined
  #loss: WorkerLoss | undefined
  #hasLostDevice = false

  constructor(protected readonly options: Options) {}

  abstract load(): Promise<LoadReport>

  abstract run(...batch: Parameters<BatchRunner['run']>): ReturnType<BatchRunner['run']>

  get stopRequested(): Promise<string> | undefined {
    return this.child?.stopRequested.then(() => 'got a signal to stop')
  }

  get pid(): number | undefined {
    return this.child?.pid
  }

  get residentBytes(): number {
    return this.child?.residentBytes ?? 0
  }

  get computedMs(): number | undefined {
    return runnableMsOf(this.pid)
  }

  get threads(): number | undefined {
    return undefined
  }

  stop(): Promise<void> {
    return this.terminate()
  }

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
    // Results carry no id, so a second task could get the first one's.
    if (this.pending !== undefined) return Promise.reject(new Error('The worker is busy.'))
    return new Promise((resolve, reject) => {
      this.pending = { resolve, reject }
      this.send(task)
    })
  }

  /** The worker is gone: this fails the task in progress, and every later one. */
  protected lost(loss: WorkerLoss): WorkerLoss {
    this.#loss ??= loss
    void this.terminate()
    this.endTask()?.reject(loss)
    return loss
  }

  /** Gives what waits for the task. */
  protected endTask(): typeof this.pending {
    const { pending } = this
    this.pending = undefined
    return pending
  }

  protected onDeviceLost(cause: string): void {
    void this.child?.kill(cause)
  }

  protected receive(message: FromWorker): void {
    // What it says from then on is only the effect, and the loss has the cause.
    if (this.#hasLostDevice) return
    switch (message.kind) {
      case 'result':
        this.endTask()?.resolve(message.value)
        break
      case 'error':
        this.endTask()?.reject(new Error(message.message))
        break
      case 'outcomes':
        if (message.timing === undefined) {
          for (const [index, outcome] of message.outcomes) this.report?.(index, outcome)
          for (const index of (message.isProgress && this.onProgress?.()) || [])
            this.send({ kind: 'ack', index, wantsMore: false })
        } else {
          this.report = this.onProgress = undefined
          this.endTask()?.resolve(Object.assign(message.timing, { outcomes: message.outcomes }))
        }
        break
      case 'deviceLost':
        this.#hasLostDevice = true
        this.onDeviceLost(message.cause)
        break
      case 'chunk': {
        const { index, payload } = message
        const wantsMore = this.report?.(index, { kind: 'chunk', payload }) ?? false
        this.send({ kind: 'ack', index, wantsMore })
        break
      }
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
