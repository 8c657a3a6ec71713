import { setTimeout as delay } from 'node:timers/promises'
import { MessageChannel, receiveMessageOnPort, type Transferable } from 'node:worker_threads'
import { Piscina } from 'piscina'
import { messageOf } from '../core/errors.js'
import type { InferenceRequest } from '../core/inference.js'
import type { BatchTiming, ReportOutcome } from '../core/worker.js'
import { packBatch } from '../wire/batch.js'
import type { ChunkReceipt, LoadReport, WorkerEvent } from '../wire/messages.js'
import { NativeGuard } from '../wire/native-guard.js'
import type { ThreadTasks } from '../wire/thread-tasks.js'
import type { Worker, WorkerOptions } from './worker.js'

const entryFile = new URL('../runtime/thread-entry.js', import.meta.url).href
const sealRetryMs = 5

/** A piscina pool of exactly one thread, since a session belongs to the thread that loaded it. */
export class ThreadWorker implements Worker {
  readonly exited: Promise<string>
  readonly #options: WorkerOptions
  readonly #pool: Piscina
  readonly #channel = new MessageChannel()
  readonly #guard = new NativeGuard()
  #report: ReportOutcome | undefined
  #hasExited = false
  #ended: Promise<void> | undefined

  constructor(options: WorkerOptions) {
    // The runtime reads this once, and only from the main thread's environment.
    process.env.ORT_DISABLE_TELEMETRY = '1'
    this.#options = options
    this.#pool = new Piscina({
      filename: entryFile,
      minThreads: 1,
      maxThreads: 1,
      // Otherwise a handler's timers freeze between batches.
      atomics: 'disabled',
      // The host program's flags, such as --input-type or a loader, are not meant for the worker.
      execArgv: [],
      recordTiming: false,
    })
    this.#channel.port1.on('message', (event: WorkerEvent) => this.#handle(event))
    this.exited = this.#watchThread()
  }

  load(): Promise<LoadReport> {
    const events = this.#channel.port2
    const task = { spec: this.#options.spec, events, guardMemory: this.#guard.memory }
    return this.#call('load', task, [events]).finally(() => this.#readEvents())
  }

  async run(requests: readonly InferenceRequest[], report: ReportOutcome): Promise<BatchTiming> {
    const batch = packBatch(requests)
    this.#report = report
    try {
      const task = { batch, limits: this.#options.runLimits() }
      const result = await this.#call('run', task, [batch.bodies])
      for (const [index, outcome] of result.outcomes) report(index, outcome)
      return result
    } finally {
      this.#readEvents()
      this.#report = undefined
    }
  }

  async stop(): Promise<void> {
    if (!this.#hasExited && this.#ended === undefined) {
      await this.#call('dispose', undefined, []).catch((error: unknown) =>
        this.#options.logger.warn(`The handler's dispose() failed: ${messageOf(error)}`),
      )
    }
    await this.abandon()
  }

  abandon(): Promise<void> {
    this.#ended ??= this.#end()
    return this.#ended
  }

  async #end(): Promise<void> {
    while (!this.#hasExited && !this.#guard.trySeal()) await delay(sealRetryMs)
    await this.#pool.destroy()
    this.#readEvents()
    this.#channel.port1.close()
  }

  #watchThread(): Promise<string> {
    const [thread] = this.#pool.threads
    let cause: string | undefined
    // The thread's own error event has the cause; unheard, the pool's would end the server.
    this.#pool.on('error', () => {})
    thread?.once('error', (error) => {
      cause = `It threw outside a request: ${messageOf(error)}`
    })
    return new Promise((resolve) => {
      thread?.once('exit', (code) => {
        this.#hasExited = true
        resolve(cause ?? `It exited with code ${code}.`)
        // piscina has started another thread by now, which has no model.
        void this.abandon()
      })
    })
  }

  /** Never pass piscina a signal: it would end the thread in the middle of a native run. */
  #call<Name extends keyof ThreadTasks>(
    name: Name,
    task: Parameters<ThreadTasks[Name]>[0],
    transferList: Transferable[],
  ): ReturnType<ThreadTasks[Name]> {
    return this.#pool.run(task, { name, transferList }) as ReturnType<ThreadTasks[Name]>
  }

  /** Events have their own port, so a task's result can overtake them. */
  #readEvents(): void {
    for (;;) {
      const received = receiveMessageOnPort(this.#channel.port1)
      if (received === undefined) return
      this.#handle(received.message)
    }
  }

  /** pino throws on some fields that a caller's JSON can hold. */
  #log({ level, fields, message }: Extract<WorkerEvent, { kind: 'log' }>): void {
    const { logger } = this.#options
    try {
      logger[level](fields, message)
    } catch (error) {
      logger[level](`${message} (Its fields could not be logged: ${messageOf(error)})`)
    }
  }

  #handle(event: WorkerEvent): void {
    switch (event.kind) {
      case 'outcomes':
        for (const [index, outcome] of event.outcomes) this.#report?.(index, outcome)
        break
      case 'chunk': {
        const { index, payload } = event
        const wantsMore = this.#report?.(index, { kind: 'chunk', payload }) ?? false
        this.#channel.port1.postMessage({ index, wantsMore } satisfies ChunkReceipt)
        break
      }
      case 'metric':
        this.#options.onMetric(event.sample)
        break
      case 'log':
        this.#log(event)
    }
  }
}
