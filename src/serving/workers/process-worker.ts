import { type ChildProcess, fork } from 'node:child_process'
import type { WorkerLoss } from '../../base/core/errors.js'
import { bundlePath } from '../../base/system/package.js'
import type { FromWorker, ToWorker } from '../../runtime/wire/tasks.js'
import { TaskWorker } from './task-worker.js'
import type { WorkerOptions } from './worker.js'
import { spawnOptions, WorkerProcess } from './worker-process.js'

const entryFile = bundlePath('runtime/node/process-entry.js')

/** A worker in a child process, which can be ended at any time and takes nothing else with it. */
export class ProcessWorker extends TaskWorker {
  readonly exited: Promise<WorkerLoss>
  readonly #forked: ChildProcess

  constructor(options: WorkerOptions, mostBytes = Number.POSITIVE_INFINITY) {
    super(options)
    this.#forked = fork(entryFile, [String(mostBytes), options.spec.modelName], {
      ...spawnOptions(options.hiddenVariables),
      execArgv: [],
      serialization: 'advanced',
      stdio: ['ignore', 'pipe', 'pipe', 'ipc', 'pipe'],
    })
    this.#forked.on('message', (message: FromWorker) => this.receive(message))
    this.child = new WorkerProcess(this.#forked, options.logger)
    this.exited = this.child.exited.then((loss) => this.lost(loss))
  }

  /** A send fails only if the process is gone, and its exit says why. */
  protected send(message: ToWorker): void {
    if (this.#forked.connected) this.#forked.send(message, () => {})
  }
}
