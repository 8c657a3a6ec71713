import type { ChildProcess } from 'node:child_process'
import type { Readable } from 'node:stream'
import { parseJsonOr } from '../../base/core/collections.js'
import { messageOf, WorkerLoss } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { type WatchdogMessage, watchdogDescriptor } from '../../runtime/wire/watchdog.js'

const hasProcessGroups = process.platform !== 'win32'
/** Node prints a native stack after the line that names the cause. */
const keptErrorLines = 60
/** A daemon that the handler started may hold the pipes open for ever. */
const lastOutputMs = 250

export function spawnOptions(hiddenVariables: readonly string[]) {
  const env: NodeJS.ProcessEnv = { ...process.env, ORT_DISABLE_TELEMETRY: '1' }
  for (const name of hiddenVariables) delete env[name]
  // In a group of its own, it misses the terminal's Ctrl-C, and can be ended with its children.
  return { env, detached: hasProcessGroups }
}

/** The process of a worker, in any language: its output, its watchdog's messages and its end. */
export class WorkerProcess {
  readonly exited: Promise<WorkerLoss>
  readonly stopRequested: Promise<void>
  readonly pid: number | undefined
  residentBytes = 0
  readonly #child: ChildProcess
  readonly #errorLines: string[] = []
  #exitCause: WorkerLoss | undefined

  constructor(child: ChildProcess, logger: Logger) {
    this.#child = child
    this.pid = child.pid
    this.exited = this.#watchExit()
    this.stopRequested = new Promise((onStopRequest) => {
      if (child.pid !== undefined) this.#readPipes(logger, onStopRequest)
    })
  }

  async kill(cause = 'It was stopped.', quote?: string): Promise<void> {
    // Once it has exited, its number may be another process's.
    if (this.#child.exitCode === null && this.#child.signalCode === null) {
      this.#exitCause ??= new WorkerLoss('crash', cause, quote)
      this.#killGroup()
    }
    await this.exited
  }

  #readPipes(logger: Logger, onStopRequest: () => void): void {
    const { pid, stdio } = this.#child
    readLines(stdio[1] as Readable, (line) => logger.info({ pid }, line))
    readLines(stdio[2] as Readable, (line) => {
      logger.warn({ pid }, line)
      if (this.#errorLines.push(line) > keptErrorLines) this.#errorLines.shift()
    })
    readLines(stdio[watchdogDescriptor] as Readable, (line) => {
      // A process that dies while it writes leaves half a line.
      const message = parseJsonOr(line, undefined) as WatchdogMessage | undefined
      if (message === undefined) return
      if ('exitCause' in message)
        this.#exitCause ??= new WorkerLoss(message.kind, message.exitCause, message.quote)
      else if ('stopRequested' in message) onStopRequest()
      else this.residentBytes = message.residentBytes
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
          resolve(this.#exitCause ?? explainExit(code, signal, this.#errorLines))
        }
        const timer = setTimeout(conclude, lastOutputMs)
        child.once('close', conclude)
      })
    })
  }

  #killGroup(): void {
    const { pid } = this
    try {
      if (pid !== undefined) process.kill(hasProcessGroups ? -pid : pid, 'SIGKILL')
    } catch {
      // Nothing of it is left.
    }
  }
}

const outOfMemory = /heap out of memory|bad_alloc|out of memory/i

/** Why a process ended that reported no cause. `errorLines` are the last that it printed. */
export function explainExit(
  code: number | null,
  signal: NodeJS.Signals | null,
  errorLines: readonly string[],
): WorkerLoss {
  if (signal === 'SIGKILL') {
    const cause = 'It was killed (SIGKILL), as the system does when memory runs out.'
    return new WorkerLoss('memory', cause)
  }
  const complaint = errorLines.findLast((line) => outOfMemory.test(line))
  if (signal !== null && complaint !== undefined) {
    return new WorkerLoss('memory', 'It ran out of memory', complaint.trim())
  }
  // What it printed is in the log. It may hold another client's data, so it is not in the cause.
  const cause = signal === null ? `It exited with code ${code}.` : `It crashed (${signal}).`
  return new WorkerLoss('crash', cause)
}

const maxLineLength = 8192

/** Calls back with each line that a worker prints. A line without end comes in pieces. */
export function readLines(output: Readable, onLine: (line: string) => void): void {
  let rest = ''
  const give = (line: string): void => {
    if (line.trim() !== '') onLine(line.trimEnd())
  }
  output.setEncoding('utf8').on('data', (text: string) => {
    const lines = (rest + text).split('\n')
    rest = lines.pop() ?? ''
    for (const line of lines) give(line)
    if (rest.length <= maxLineLength) return
    give(rest)
    rest = ''
  })
  output.on('end', () => give(rest)).on('error', () => {})
}
