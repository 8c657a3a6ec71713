import { setTimeout as delay } from 'node:timers/promises'
import { MessageChannel, receiveMessageOnPort } from 'node:worker_threads'
import { Piscina } from 'piscina'
import { messageOf, systemCodeOf, WorkerLoss } from '../core/errors.js'
import type { ChunkReceipt } from '../wire/messages.js'
import { NativeGuard } from '../wire/native-guard.js'
import type { FromWorker, ToWorker } from '../wire/process-messages.js'
import type { ResultOf, TaskName, TaskOf, ThreadSetup } from '../wire/tasks.js'
import { readLines } from './output.js'
import { TaskWorker } from './task-worker.js'
import type { Worker, WorkerOptions } from './worker.js'

const entryFile = new URL('../runtime/thread-entry.cjs', import.meta.url).href
const sealRetryMs = 10

/** A piscina pool of exactly one thread, since a session belongs to the thread that loaded it. */
export class ThreadWorker extends TaskWorker implements Worker {
  readonly exited: Promise<WorkerLoss>
  readonly pid = process.pid
  readonly residentBytes = 0
  readonly #pool: Piscina
  readonly #channel = new MessageChannel()
  readonly #guard = new NativeGuard()
  #loss: WorkerLoss | undefined
  #pending: { resolve(value: unknown): void; reject(error: Error): void } | undefined
  #hasExited = false
  #isStuck = false

  constructor(options: WorkerOptions) {
    super(options)
    // The runtime reads this once, and only from the main thread's environment.
    process.env.ORT_DISABLE_TELEMETRY = '1'
    this.#pool = new Piscina({
      filename: entryFile,
      name: 'load',
      minThreads: 1,
      maxThreads: 1,
      // Otherwise a handler's timers freeze between batches.
      atomics: 'disabled',
      // The host program's flags, such as --input-type or a loader, are not meant for the worker.
      execArgv: [],
      recordTiming: false,
    })
    this.#channel.port1.on('message', (message: FromWorker) => this.#receive(message))
    this.exited = this.#watchThread()
    this.#logOutput()
  }

  get isStuck(): boolean {
    return this.#isStuck
  }

  get computedMs(): number | undefined {
    return this.#pool.threads[0]?.performance.eventLoopUtilization().active
  }

  /** A task of piscina's costs more than a small model's run, so only the load is one. */
  protected call<Name extends TaskName>(name: Name, task: TaskOf<Name>): Promise<ResultOf<Name>> {
    if (name === 'load') return this.#load(task as TaskOf<'load'>) as Promise<ResultOf<Name>>
    if (this.#loss !== undefined) return Promise.reject(this.#loss)
    return new Promise((resolve, reject) => {
      this.#pending = { resolve, reject }
      const transfers = task !== undefined && 'batch' in task ? [task.batch.bodies] : []
      this.#channel.port1.postMessage({ kind: name, task }, transfers)
    })
  }

  protected acknowledge(receipt: ChunkReceipt): void {
    this.#channel.port1.postMessage({ kind: 'receipt', receipt } satisfies ToWorker)
  }

  protected async end(): Promise<void> {
    while (!this.#hasExited && !this.#guard.trySeal()) {
      this.#isStuck = true
      await delay(sealRetryMs)
    }
    this.#isStuck = false
    await this.#pool.destroy()
    this.#readEvents()
    this.#channel.port1.close()
  }

  /** Never pass piscina a signal: it would end the thread in the middle of a native call. */
  async #load(task: TaskOf<'load'>): Promise<ResultOf<'load'>> {
    const setup: ThreadSetup = {
      port: this.#channel.port2,
      guardMemory: this.#guard.memory,
      hiddenVariables: this.options.hiddenVariables,
    }
    try {
      return await this.#pool.run({ ...task, ...setup }, { transferList: [setup.port] })
    } catch (error) {
      throw this.#loss ?? error
    } finally {
      this.#readEvents()
    }
  }

  #receive(message: FromWorker): void {
    if (message.kind === 'result') this.#pending?.resolve(message.value)
    else if (message.kind === 'error') this.#pending?.reject(new Error(message.message))
    else this.handle(message)
  }

  /** Node would copy it into the server's own output, between the records. */
  #logOutput(): void {
    const { logger } = this.options
    for (const { stdout, stderr } of this.#pool.threads) {
      readLines(stdout.unpipe().resume(), (line) => logger.info(line))
      readLines(stderr.unpipe().resume(), (line) => logger.warn(line))
    }
  }

  #watchThread(): Promise<WorkerLoss> {
    const [thread] = this.#pool.threads
    // The thread's own error event has the cause; unheard, the pool's would end the server.
    this.#pool.on('error', () => {})
    thread?.once('error', (error) => {
      this.#loss =
        systemCodeOf(error) === 'ERR_WORKER_OUT_OF_MEMORY'
          ? new WorkerLoss('memory', 'Its JavaScript heap ran out of memory.')
          : new WorkerLoss('crash', `It threw outside a request: ${messageOf(error)}`)
    })
    return new Promise((resolve) => {
      thread?.once('exit', (code) => {
        this.#hasExited = true
        this.#loss ??= new WorkerLoss('crash', `It exited with code ${code}.`)
        this.#readEvents()
        this.#pending?.reject(this.#loss)
        resolve(this.#loss)
        // piscina has started another thread by now, which has no model.
        void this.abandon()
      })
    })
  }

  /** The load's result and the thread's exit can overtake what is on the port. */
  #readEvents(): void {
    for (;;) {
      const received = receiveMessageOnPort(this.#channel.port1)
      if (received === undefined) return
      this.#receive(received.message)
    }
  }
}
