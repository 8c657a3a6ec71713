import { messageOf, type WorkerLoss } from '../core/errors.js'
import type { InferenceRequest } from '../core/inference.js'
import type { BatchTiming, ReportOutcome, StepOrder, StepResult } from '../core/worker.js'
import { packBatch } from '../wire/batch.js'
import type { LoadReport, WorkerEvent } from '../wire/messages.js'
import type { FromWorker, ResultOf, TaskName, TaskOf, ToWorker } from '../wire/tasks.js'
import type { WorkerOptions } from './worker.js'

/** The server's side of the talk with a worker. A subclass carries the messages, and ends the worker. */
export abstract class TaskWorker {
  #report: ReportOutcome | undefined
  #onProgress: (() => void) | undefined
  #pending: { resolve(value: unknown): void; reject(error: Error): void } | undefined
  #loss: WorkerLoss | undefined
  #ended: Promise<void> | undefined

  constructor(protected readonly options: WorkerOptions) {}

  load(): Promise<LoadReport> {
    return this.#call('load', { spec: this.options.spec })
  }

  async run(
    requests: readonly InferenceRequest[],
    report: ReportOutcome,
    onProgress?: () => void,
  ): Promise<BatchTiming> {
    this.#report = report
    this.#onProgress = onProgress
    try {
      const task = { batch: packBatch(requests), limits: this.options.runLimits() }
      const result = await this.#call('run', task)
      for (const [index, outcome] of result.outcomes) report(index, outcome)
      return result
    } finally {
      this.#report = undefined
      this.#onProgress = undefined
    }
  }

  step({ joining, ...order }: StepOrder): Promise<StepResult> {
    const batch = packBatch(joining.map(([, request]) => request))
    const keys = joining.map(([key]) => key)
    return this.#call('step', { ...order, batch, keys, limits: this.options.runLimits() })
  }

  async stop(): Promise<void> {
    if (this.#ended === undefined) {
      await this.#call('dispose', undefined).catch((error: unknown) =>
        this.options.logger.warn(`The handler's dispose() failed: ${messageOf(error)}`),
      )
    }
    await this.abandon()
  }

  abandon(): Promise<void> {
    this.#ended ??= this.end()
    return this.#ended
  }

  /** Does nothing if the worker is gone. */
  protected abstract send(message: ToWorker): void

  protected abstract end(): Promise<void>

  /** The worker is gone: this fails the task under way, and every later one. */
  protected lost(loss: WorkerLoss): void {
    this.#loss = loss
    this.#pending?.reject(loss)
    void this.abandon()
  }

  protected receive(message: FromWorker): void {
    switch (message.kind) {
      case 'result':
        this.#pending?.resolve(message.value)
        break
      case 'error':
        this.#pending?.reject(new Error(message.message))
        break
      case 'outcomes':
        for (const [index, outcome] of message.outcomes) this.#report?.(index, outcome)
        break
      case 'chunk': {
        const { index, payload } = message
        const wantsMore = this.#report?.(index, { kind: 'chunk', payload }) ?? false
        this.send({ kind: 'receipt', receipt: { index, wantsMore } })
        break
      }
      case 'progress':
        this.#onProgress?.()
        break
      case 'metric':
        this.options.onMetric(message.sample)
        break
      case 'log':
        this.#log(message)
    }
  }

  /** Settles after the events that the task sent have been handled. */
  #call<Name extends TaskName>(name: Name, task: TaskOf<Name>): Promise<ResultOf<Name>> {
    if (this.#loss !== undefined) return Promise.reject(this.#loss)
    return new Promise((resolve, reject) => {
      this.#pending = { resolve, reject }
      this.send({ kind: name, task } as ToWorker)
    })
  }

  /** pino throws on some fields that a caller's JSON can hold. */
  #log({ level, fields, message }: Extract<WorkerEvent, { kind: 'log' }>): void {
    const { logger } = this.options
    try {
      logger[level](fields, message)
    } catch (error) {
      logger[level](`${message} (Its fields could not be logged: ${messageOf(error)})`)
    }
  }
}
