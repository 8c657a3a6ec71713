// The server's log on standard output.
import {
  type DestinationStream,
  destination,
  type Logger as Pino,
  pino,
  stdTimeFunctions,
} from 'pino'
import type { Clock } from '../core/clock.js'
import type { LogFolders, LogLevel } from '../core/logger.js'
import type { LogFiles } from './log-files.js'

export interface Log {
  readonly logger: Pino
  readonly files: LogFiles | undefined
  /** Writes out what is still held. */
  close(): Promise<void>
}

/** Beyond this, a reader that has stopped reading loses lines instead of stalling the server. */
const maxUnwrittenBytes = 16 * 2 ** 20
const holdMs = 20
/** pino gives a line as a tree of some forty strings, which every scavenge copies until it is joined. */
const linesPerJoin = 16
const closeLimitMs = 2000

/** Readable lines on a terminal; one JSON record per line anywhere else. With `folders`, files too. */
export async function openLog(
  level: LogLevel,
  folders: LogFolders | undefined,
  clock: Clock,
): Promise<Log> {
  const options = {
    level,
    base: null,
    formatters: { level: (label: string) => ({ level: label }) },
    timestamp: stdTimeFunctions.epochTime,
  }
  const output = process.stdout.isTTY ? await terminalOutput() : bufferedOutput()
  if (folders === undefined)
    return { logger: pino(options, output), files: undefined, close: output.close }
  const { LogFiles } = await import('./log-files.js')
  const files = new LogFiles(folders, clock, (message) => logger.warn(message))
  const write = (line: string): void => {
    output.write(line)
    files.copyRecord(line)
  }
  const logger: Pino = pino(options, { write })
  return { logger, files, close: () => files.close().then(output.close) }
}

type Output = DestinationStream & Pick<Log, 'close'>

async function terminalOutput(): Promise<Output> {
  const { prettyFactory } = await import('pino-pretty')
  const prettify = prettyFactory({
    colorize: !process.env.NO_COLOR,
    singleLine: true,
    translateTime: 'SYS:HH:MM:ss.l',
    ignore: 'model,version,workflow,inference,management,metrics,method,url,status',
    messageFormat: ({ model, version, workflow, method, url, status, msg = '' }) => {
      const name = model === undefined ? workflow : `${model} ${version}`
      const subject = name === undefined ? '' : `${name}: `
      const call = status === undefined ? '' : `${method} ${url} ${status} `
      // Clients' text must not steer the terminal.
      return `${subject}${call}${msg}`.trim().replace(/\p{Cc}/gu, ' ')
    },
  })
  const write = (line: string): void => {
    try {
      process.stdout.write(prettify(line))
    } catch {
      // A handler's fields can be anything, and no record is worth the server.
      process.stdout.write(line)
    }
  }
  return { write, close: async () => {} }
}

/** A write per line would cost more than serving a small model does. */
function bufferedOutput(): Output {
  let isClosed = false
  const stdout = destination({
    fd: 1,
    sync: false,
    maxLength: maxUnwrittenBytes,
    retryEAGAIN: () => !isClosed,
  })
  // Losing the log must not stop the server.
  stdout.on('error', () => {})
  let held = ''
  let lines: string[] = []
  let timer: NodeJS.Timeout | undefined
  const join = (): void => {
    held += lines.join('')
    lines = []
  }
  const release = (): void => {
    clearTimeout(timer)
    timer = undefined
    join()
    if (held !== '' && !isClosed) stdout.write(held)
    held = ''
  }
  return {
    write(line) {
      if (lines.push(line) === linesPerJoin) join()
      timer ??= setTimeout(release, holdMs)
    },
    async close() {
      await new Promise((resolve) => {
        const giveUp = setTimeout(resolve, closeLimitMs)
        stdout.once('drain', () => resolve(clearTimeout(giveUp)))
        clearTimeout(timer)
        join()
        stdout.write(held)
        held = ''
      })
      isClosed = true
      // Otherwise pino flushes it at exit, which on a full disk never ends. The descriptor stays open.
      stdout.destroy()
    },
  }
}
