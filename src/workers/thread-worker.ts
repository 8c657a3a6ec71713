import { setTimeout as delay } from 'node:timers/promises'
import { MessageChannel, receiveMessageOnPort, type Transferable } from 'node:worker_threads'
import { Piscina } from 'piscina'
import { messageOf, systemCodeOf, WorkerLoss } from '../core/errors.js'
import type { ChunkReceipt, WorkerEvent } from '../wire/messages.js'
import { NativeGuard } from '../wire/native-guard.js'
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
    this.#channel.port1.on('message', (event: WorkerEvent) => this.handle(event))
    this.exited = this.#watchThread()
    this.#logOutput()
  }

  get isStuck(): boolean {
    return this.#isStuck
  }

  /** Never pass piscina a signal: it would end the thread in the middle of a native run. */
  protected async call<Name extends TaskName>(
    name: Name,
    task: TaskOf<Name>,
  ): Promise<ResultOf<Name>> {
    const [sent, transferList] = this.#forThread(task)
    try {
      return await this.#pool.run(sent, { name, transferList })
    } catch (error) {
      throw this.#loss ?? error
    } finally {
      this.#readEvents()
    }
  }

  protected acknowledge(receipt: ChunkReceipt): void {
    this.#channel.port1.postMessage(receipt)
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

  #forThread(task: TaskOf<TaskName>): [task: unknown, transferList: Transferable[]] {
    if (task === undefined) return [task, []]
    if ('batch' in task) return [task, [task.batch.bodies]]
    const setup: ThreadSetup = {
      events: this.#channel.port2,
      guardMemory: this.#guard.memory,
      hiddenVariables: this.options.hiddenVariables,
    }
    return [{ ...task, ...setup }, [setup.events]]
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
        resolve(this.#loss)
        // piscina has started another thread by now, which has no model.
        void this.abandon()
      })
    })
  }

  /** Events have their own port, so a task's result can overtake them. */
  #readEvents(): void {
    for (;;) {
      const received = receiveMessageOnPort(this.#channel.port1)
      if (received === undefined) return
      this.handle(received.message)
    }
  }
}
