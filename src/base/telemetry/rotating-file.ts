import { join } from 'node:path'
import { finished } from 'node:stream/promises'
import { createStream, type RotatingFileStream } from 'rotating-file-stream'
import { type Cancel, type Clock, settlesWithin } from '../core/clock.js'
import { messageOf } from '../core/errors.js'

interface RotatingFileOptions {
  readonly folder: string
  /** Without `.log`. */
  readonly name: string
  readonly clock: Clock
  /** Called once for each period in which lines are lost. */
  warn(message: string): void
  readonly rotateAtBytes?: number
}

const holdMs = 100
const retryMs = 10_000
const closeLimitMs = 5000
/** Lines also pile up for the seconds that compressing a rotated file takes. */
const maxUnwrittenBytes = 64 * 2 ** 20
const keptFiles = 30

/** A file of lines that is rotated daily and by size. Writing never throws, and never waits. */
export class RotatingFile {
  #stream: RotatingFileStream | undefined
  #held = ''
  #cancelFlush: Cancel | undefined
  #retryAt = 0
  #isLosingLines = false
  #isClosed = false
  /** A write that fills the disk can stop in the middle of a line. */
  #mayEndInMidLine = false

  constructor(private readonly options: RotatingFileOptions) {
    this.#open()
  }

  write(line: string): void {
    if (this.#isClosed) return
    this.#held += `${line}\n`
    this.#cancelFlush ??= this.options.clock.after(holdMs, () => this.#flush())
  }

  async close(): Promise<void> {
    this.#isClosed = true
    this.#retryAt = 0
    this.#flush()
    const stream = this.#stream?.end()
    if (stream) await settlesWithin(this.options.clock, closeLimitMs, finished(stream))
  }

  #flush(): void {
    const lines = this.#held
    this.#held = ''
    this.#cancelFlush?.()
    this.#cancelFlush = undefined
    if (lines === '') return
    if (this.#stream === undefined && this.options.clock.now() >= this.#retryAt) this.#open()
    if (this.#stream === undefined) return
    if (this.#stream.writableLength > maxUnwrittenBytes) {
      this.#lose('the disk is too slow')
      return
    }
    this.#stream.write(this.#mayEndInMidLine ? `\n${lines}` : lines, (error) => {
      if (error) return
      if (this.#stream?.writableLength === 0) this.#isLosingLines = false
    })
    this.#mayEndInMidLine = false
  }

  #open(): void {
    const { folder, name, clock, rotateAtBytes = 100 * 2 ** 20 } = this.options
    const stream = createStream((day, index) => fileName(name, day, index), {
      path: folder,
      size: `${rotateAtBytes}B`,
      interval: '1d',
      intervalBoundary: true,
      initialRotation: true,
      compress: 'gzip',
      maxFiles: keptFiles,
      history: `.${name}.rotated`,
    })
    stream.on('error', (error) => {
      this.#stream = undefined
      this.#retryAt = clock.now() + retryMs
      this.#mayEndInMidLine ||= 'syscall' in error && error.syscall === 'write'
      this.#lose(messageOf(error))
    })
    this.#stream = stream
  }

  #lose(cause: string): void {
    if (this.#isLosingLines) return
    this.#isLosingLines = true
    const { folder, name, warn } = this.options
    warn(
      `Cannot write ${join(folder, `${name}.log`)}: ${cause}. Its lines are dropped until that is fixed.`,
    )
  }
}

/** `ts_log.log`; once rotated, `ts_log.25-Dec.log.gz`, and that day's next is `ts_log.25-Dec.2.log.gz`. */
function fileName(name: string, day: number | Date | null, index = 1): string {
  if (day === null) return `${name}.log`
  const [, month, date] = new Date(day).toDateString().split(' ')
  return `${name}.${date}-${month}${index > 1 ? `.${index}` : ''}.log.gz`
}
