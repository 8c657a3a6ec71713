import { type ChildProcess, fork } from 'node:child_process'
import { setTimeout as delay } from 'node:timers/promises'
import { MessageChannel, receiveMessageOnPort } from 'node:worker_threads'
import { Piscina } from 'piscina'
import { messageOf, systemCodeOf, WorkerLoss } from '../../base/core/errors.js'
import type { InferenceRequest } from '../../base/core/inference.js'
import type { BatchTiming, ReportOutcome, StepInput, StepResult } from '../../base/core/worker.js'
import { bundlePath } from '../../base/system/package.js'
import {
  type FromWorker,
  type LoadReport,
  packBatch,
  type ResultOf,
  type TaskName,
  type TaskOf,
  type ThreadSetup,
  type ToWorker,
} from '../../runtime/wire/messages.js'
import { NativeGuard } from '../../runtime/wire/native-guard.js'
import { Worker, type WorkerOptions } from './worker.js'
import { readLines, spawnOptions, WorkerProcess } from './worker-process.js'

/** A worker that runs JavaScript, in a thread or a process. */
export abstract class NodeWorker extends Worker<WorkerOptions, ToWorker> {
  load(): Promise<LoadReport> {
    return this.#call('load', { spec: this.options.spec })
  }

  async run(
    requests: readonly InferenceRequest[],
    report: ReportOutcome,
    onProgress?: () => void,
  ): Promise<BatchTiming> {
    this.report = report
    this.onProgress = onProgress
    try {
      const task = { batch: packBatch(requests), limits: this.options.runLimits() }
      const result = await this.#call('run', task)
      for (const [index, outcome] of result.outcomes) report(index, outcome)
      return result
    } finally {
      this.report = undefined
      this.onProgress = undefined
    }
  }

  step({ joining, ...order }: StepInput): Promise<StepResult> {
    const batch = packBatch(joining.map(([, request]) => request))
    const keys = joining.map(([key]) => key)
    return this.#call('step', { ...order, batch, keys, limits: this.options.runLimits() })
  }

  override async stop(): Promise<void> {
    if (this.ended === undefined) {
      await this.#call('dispose', undefined).catch((error: unknown) =>
        this.options.logger.warn(`The handler's dispose() failed: ${messageOf(error)}`),
      )
    }
    await this.terminate()
  }

  #call<Name extends TaskName>(name: Name, task: TaskOf<Name>): Promise<ResultOf<Name>> {
    return this.call({ kind: name, task } as ToWorker)
  }
}

const sealRetryMs = 10

/** A piscina pool of exactly one thread, since a session belongs to the thread that loaded it. */
export class ThreadWorker extends NodeWorker {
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
      filename: bundlePath('runtime/node/thread-entry.cjs'),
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

/** A worker in a child process, which can be ended at any time and takes nothing else with it. */
export class ProcessWorker extends NodeWorker {
  readonly exited: Promise<WorkerLoss>
  readonly #forked: ChildProcess

  constructor(options: WorkerOptions, maxBytes = Number.POSITIVE_INFINITY) {
    super(options)
    this.#forked = fork(
      bundlePath('runtime/node/process-entry.js'),
      [String(maxBytes), options.spec.modelName],
      {
        ...spawnOptions(options.hiddenVariables),
        execArgv: [],
        serialization: 'advanced',
        stdio: ['ignore', 'pipe', 'pipe', 'ipc', 'pipe'],
      },
    )
    this.#forked.on('message', (message: FromWorker) => this.receive(message))
    this.child = new WorkerProcess(this.#forked, options.logger)
    this.exited = this.child.exited.then((loss) => this.lost(loss))
  }

  /** A send fails only if the process is gone, and its exit says why. */
  protected send(message: ToWorker): void {
    if (this.#forked.connected) this.#forked.send(message, () => {})
  }
}
