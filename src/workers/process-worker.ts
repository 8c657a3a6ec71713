import { type ChildProcess, fork } from 'node:child_process'
import type { WorkerLoss } from '../core/errors.js'
import { cpuMsOf } from '../system/processes.js'
import type { FromWorker, ToWorker } from '../wire/tasks.js'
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

  constructor(options: WorkerOptions, mostBytes = Number.POSITIVE_INFINITY) {
    super(options)
    this.#child = fork(entryFile, [String(mostBytes), options.spec.modelName], {
      ...spawnOptions(options.hiddenVariables),
      execArgv: [],
      serialization: 'advanced',
      stdio: ['ignore', 'pipe', 'pipe', 'ipc', 'pipe'],
    })
    this.#child.on('message', (message: FromWorker) => this.receive(message))
    this.#process = new WorkerProcess(this.#child, options.logger)
    this.dismissed = this.#process.dismissed
    this.exited = this.#process.exited.then((loss) => {
      this.lost(loss)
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

  /** A send fails only if the process is gone, and its exit says why. */
  protected send(message: ToWorker): void {
    if (this.#child.connected) this.#child.send(message, () => {})
  }

  protected end(): Promise<void> {
    return this.#process.kill()
  }
}
