import { type ChildProcess, fork } from 'node:child_process'
import type { WorkerLoss } from '../core/errors.js'
import { cpuMsOf } from '../system/processes.js'
import type { ChunkReceipt } from '../wire/messages.js'
import type { FromWorker, ToWorker } from '../wire/process-messages.js'
import type { ResultOf, TaskName, TaskOf } from '../wire/tasks.js'
import { TaskWorker } from './task-worker.js'
import type { Worker, WorkerOptions } from './worker.js'
import { spawnOptions, WorkerProcess } from './worker-process.js'

const entryFile = new URL('../runtime/process-entry.js', import.meta.url)

/** A worker in a child process, which can be ended at any time and takes nothing else with it. */
export class ProcessWorker extends TaskWorker implements Worker {
  readonly exited: Promise<WorkerLoss>
  readonly dismissed: Promise<void>
  readonly isStuck = false
  readonly #child: ChildProcess
  readonly #process: WorkerProcess
  #loss: WorkerLoss | undefined
  #pending: { resolve(value: unknown): void; reject(error: Error): void } | undefined

  constructor(options: WorkerOptions, mostBytes = Number.POSITIVE_INFINITY) {
    super(options)
    this.#child = fork(entryFile, [String(mostBytes), options.spec.modelName], {
      ...spawnOptions(options.hiddenVariables),
      execArgv: [],
      serialization: 'advanced',
      stdio: ['ignore', 'pipe', 'pipe', 'ipc', 'pipe'],
    })
    this.#child.on('message', (message: FromWorker) => this.#receive(message))
    this.#process = new WorkerProcess(this.#child, options.logger)
    this.dismissed = this.#process.dismissed
    this.exited = this.#process.exited.then((loss) => {
      this.#loss = loss
      this.#pending?.reject(loss)
      void this.abandon()
      return loss
    })
  }

  get pid(): number | undefined {
    return this.#child.pid
  }

  get computedMs(): number | undefined {
    return cpuMsOf(this.pid)
  }

  get residentBytes(): number {
    return this.#process.residentBytes
  }

  protected call<Name extends TaskName>(name: Name, task: TaskOf<Name>): Promise<ResultOf<Name>> {
    if (this.#loss !== undefined) return Promise.reject(this.#loss)
    return new Promise((resolve, reject) => {
      this.#pending = { resolve, reject }
      this.#send({ kind: name, task } as ToWorker)
    })
  }

  protected acknowledge(receipt: ChunkReceipt): void {
    this.#send({ kind: 'receipt', receipt })
  }

  protected async end(): Promise<void> {
    await this.#process.kill()
  }

  /** A send fails only if the process is gone, and its exit says why. */
  #send(message: ToWorker): void {
    if (this.#child.connected) this.#child.send(message, () => {})
  }

  #receive(message: FromWorker): void {
    if (message.kind === 'result') this.#pending?.resolve(message.value)
    else if (message.kind === 'error') this.#pending?.reject(new Error(message.message))
    else this.handle(message)
  }
}
