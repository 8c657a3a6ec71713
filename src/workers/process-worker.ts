import { type ChildProcess, fork } from 'node:child_process'
import type { Readable } from 'node:stream'
import { messageOf, WorkerLoss } from '../core/errors.js'
import type { ChunkReceipt } from '../wire/messages.js'
import {
  type FromProcess,
  lifelineDescriptor,
  type ToProcess,
  type VitalSign,
} from '../wire/process-messages.js'
import type { ResultOf, TaskName, TaskOf } from '../wire/tasks.js'
import { readLines } from './output.js'
import { explainExit } from './process-loss.js'
import { TaskWorker } from './task-worker.js'
import type { Worker, WorkerOptions } from './worker.js'

const entryFile = new URL('../runtime/process-entry.js', import.meta.url)
const hasProcessGroups = process.platform !== 'win32'
/** Node prints a native stack after the line that names the cause. */
const keptErrorLines = 60
/** A daemon that the handler started may hold the pipes open for ever. */
const lastOutputMs = 250

/** A worker in a child process, which can be ended at any time and takes nothing else with it. */
export class ProcessWorker extends TaskWorker implements Worker {
  readonly exited: Promise<WorkerLoss>
  readonly dismissed: Promise<void>
  readonly isStuck = false
  readonly #child: ChildProcess
  readonly #errorLines: string[] = []
  #residentBytes = 0
  #lastWords: WorkerLoss | undefined
  #loss: WorkerLoss | undefined
  #pending: { resolve(value: unknown): void; reject(error: Error): void } | undefined

  constructor(options: WorkerOptions, mostBytes = Number.POSITIVE_INFINITY) {
    super(options)
    const env: NodeJS.ProcessEnv = { ...process.env, ORT_DISABLE_TELEMETRY: '1' }
    for (const name of options.hiddenVariables) delete env[name]
    this.#child = fork(entryFile, [String(mostBytes), options.spec.modelName], {
      env,
      execArgv: [],
      serialization: 'advanced',
      stdio: ['ignore', 'pipe', 'pipe', 'ipc', 'pipe'],
      // In a group of its own, it misses the terminal's Ctrl-C, and can be ended with its children.
      detached: hasProcessGroups,
    })
    this.dismissed = new Promise((dismiss) => {
      this.#child.on('message', (message: FromProcess) => this.#receive(message, dismiss))
    })
    this.exited = this.#watchExit().then((loss) => {
      this.#loss = loss
      this.#pending?.reject(loss)
      void this.abandon()
      return loss
    })
    if (this.pid !== undefined) this.#readPipes()
  }

  get pid(): number | undefined {
    return this.#child.pid
  }

  get residentBytes(): number {
    return this.#residentBytes
  }

  protected call<Name extends TaskName>(name: Name, task: TaskOf<Name>): Promise<ResultOf<Name>> {
    if (this.#loss !== undefined) return Promise.reject(this.#loss)
    return new Promise((resolve, reject) => {
      this.#pending = { resolve, reject }
      this.#send({ kind: name, task } as ToProcess)
    })
  }

  protected acknowledge(receipt: ChunkReceipt): void {
    this.#send({ kind: 'receipt', receipt })
  }

  protected async end(): Promise<void> {
    // Once it has exited, its number may be another process's.
    if (this.#child.exitCode === null && this.#child.signalCode === null) {
      this.#lastWords ??= new WorkerLoss('crash', 'It was stopped.')
      this.#killGroup()
    }
    await this.exited
  }

  /** A send fails only if the process is gone, and its exit says why. */
  #send(message: ToProcess): void {
    if (this.#child.connected) this.#child.send(message, () => {})
  }

  #receive(message: FromProcess, dismiss: () => void): void {
    if (message.kind === 'result') this.#pending?.resolve(message.value)
    else if (message.kind === 'error') this.#pending?.reject(new Error(message.message))
    else if (message.kind === 'dismissed') dismiss()
    else this.handle(message)
  }

  #readPipes(): void {
    const { logger } = this.options
    const { pid, stdio } = this.#child
    readLines(stdio[1] as Readable, (line) => logger.info({ pid }, line))
    readLines(stdio[2] as Readable, (line) => {
      logger.warn({ pid }, line)
      if (this.#errorLines.push(line) > keptErrorLines) this.#errorLines.shift()
    })
    readLines(stdio[lifelineDescriptor] as Readable, (line) => {
      const sign = parseSign(line)
      if (sign === undefined) return
      if ('lastWords' in sign) this.#lastWords ??= new WorkerLoss(sign.kind, sign.lastWords)
      else this.#residentBytes = sign.residentBytes
    })
  }

  #watchExit(): Promise<WorkerLoss> {
    const child = this.#child
    return new Promise((resolve) => {
      child.on('error', (error) => {
        if (child.pid !== undefined) return
        resolve(new WorkerLoss('crash', `Its process could not start: ${messageOf(error)}`))
      })
      child.once('exit', (code, signal) => {
        this.#killGroup()
        const conclude = (): void => {
          clearTimeout(timer)
          for (const pipe of child.stdio) pipe?.destroy()
          resolve(this.#lastWords ?? explainExit(code, signal, this.#errorLines))
        }
        const timer = setTimeout(conclude, lastOutputMs)
        child.once('close', conclude)
      })
    })
  }

  #killGroup(): void {
    const { pid } = this.#child
    try {
      if (pid !== undefined) process.kill(hasProcessGroups ? -pid : pid, 'SIGKILL')
    } catch {
      // Nothing of it is left.
    }
  }
}

/** A process that dies while it writes leaves half a line. */
function parseSign(line: string): VitalSign | undefined {
  try {
    return JSON.parse(line)
  } catch {
    return undefined
  }
}
