import { setTimeout as delay } from 'node:timers/promises'
import { MessageChannel, receiveMessageOnPort } from 'node:worker_threads'
import { Piscina } from 'piscina'
import { messageOf, systemCodeOf, WorkerLoss } from '../../base/core/errors.js'
import { bundlePath } from '../../base/system/package.js'
import type { LoadReport } from '../../runtime/wire/messages.js'
import { NativeGuard } from '../../runtime/wire/native-guard.js'
import type { FromWorker, ThreadSetup, ToWorker } from '../../runtime/wire/tasks.js'
import { readLines } from './output.js'
import { TaskWorker } from './task-worker.js'
import type { WorkerOptions } from './worker.js'

const entryFile = bundlePath('runtime/node/thread-entry.cjs')
const sealRetryMs = 10

/** A piscina pool of exactly one thread, since a session belongs to the thread that loaded it. */
export class ThreadWorker extends TaskWorker {
  readonly exited: Promise<WorkerLoss>
  readonly #pool: Piscina
  readonly #channel = new MessageChannel()
  readonly #guard = new NativeGuard()
  #cause: WorkerLoss | undefined
  #hasExited = false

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
    this.#channel.port1.on('message', (message: FromWorker) => this.receive(message))
    this.exited = this.#watchThread()
    this.#logOutput()
  }

  override get computedMs(): number | undefined {
    return this.#pool.threads[0]?.performance.eventLoopUtilization().active
  }

  /**
   * A task of piscina's costs more than a small model's run, so only the load is one. Never pass
   * piscina a signal: it would end the thread in the middle of a native call.
   */
  override async load(): Promise<LoadReport> {
    const { spec, hiddenVariables } = this.options
    const setup: ThreadSetup = {
      port: this.#channel.port2,
      guardMemory: this.#guard.memory,
      hiddenVariables,
    }
    try {
      return await this.#pool.run({ spec, ...setup }, { transferList: [setup.port] })
    } catch (error) {
      throw this.#cause ?? error
    } finally {
      this.#readEvents()
    }
  }

  protected send(message: ToWorker): void {
    const hasBatch = message.kind === 'run' || message.kind === 'step'
    this.#channel.port1.postMessage(message, hasBatch ? [message.task.batch.bodies] : [])
  }

  protected override async end(): Promise<void> {
    while (!this.#hasExited && !this.#guard.trySeal()) {
      this.isStuck = true
      await delay(sealRetryMs)
    }
    this.isStuck = false
    await this.#pool.destroy()
    this.#readEvents()
    this.#channel.port1.close()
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
      this.#cause =
        systemCodeOf(error) === 'ERR_WORKER_OUT_OF_MEMORY'
          ? new WorkerLoss('memory', 'Its JavaScript heap ran out of memory.')
          : new WorkerLoss('crash', 'It threw outside a request', messageOf(error))
    })
    return new Promise((resolve) => {
      thread?.once('exit', (code) => {
        this.#hasExited = true
        this.#cause ??= new WorkerLoss('crash', `It exited with code ${code}.`)
        this.#readEvents()
        // This also ends the thread that piscina has started by now, which has no model.
        resolve(this.lost(this.#cause))
      })
    })
  }

  /** The load's result and the thread's exit can overtake what is on the port. */
  #readEvents(): void {
    for (;;) {
      const received = receiveMessageOnPort(this.#channel.port1)
      if (received === undefined) return
      this.receive(received.message)
    }
  }
}
