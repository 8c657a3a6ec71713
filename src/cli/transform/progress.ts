import { ServeError } from '../../base/core/errors.js'
import { summarize } from '../client/request-error.js'
import { counted, StatusLine } from '../status-line.js'
import type { Resumed } from './checkpoint.js'
import type { FailedRecord } from './output-folder.js'

/** This many failures with no success point to a wrong command, not to bad records. */
const maxInitialFailures = 100
const barWidth = 20

/** Counts and shows what is done, earlier runs included. A file that is not split is one record. */
export class Progress {
  records: number
  failed: number
  /** A sentence about the last failure of this run. */
  lastFailure: string | undefined
  /** Of the input: what earlier runs did, and what this one has done. */
  #skippedBytes = 0
  #sentBytes = 0
  readonly #wasWarned: boolean
  readonly #line = new StatusLine(process.stderr)
  readonly #startedMs = performance.now()
  readonly #timer = setInterval(() => this.#draw(), this.#line.intervalMs).unref()

  constructor(
    resumed: Resumed,
    private readonly totalBytes: number,
  ) {
    this.records = resumed.records
    this.failed = resumed.failed
    this.#wasWarned = resumed.discardedFailures >= maxInitialFailures
    if (this.#line.isLive) this.#draw()
  }

  skip(bytes: number): void {
    this.#skippedBytes += bytes
  }

  /** Throws if nothing but failures come, unless the user was told so and has run it again. */
  add(records: number, bytes: number, failures: readonly FailedRecord[] = []): void {
    this.records += records
    this.#sentBytes += bytes
    this.failed += failures.length
    for (const { file, line, status, error } of failures.slice(-1)) {
      const place = line === undefined ? file : `${file}, line ${line}`
      this.lastFailure = `The last was ${place}: ${summarize(status, error)}`
    }
    if (this.#wasWarned || this.failed < Math.max(this.records, maxInitialFailures)) return
    throw new ServeError(
      'BAD_REQUEST',
      `The first ${this.failed} records all failed. ${this.lastFailure}`,
      'Check the URL, --split and --content-type. If they are right, run it again and it will not stop for this.',
    )
  }

  stop(): void {
    clearInterval(this.#timer)
    this.#line.clear()
  }

  #draw(): void {
    const doneBytes = this.#skippedBytes + this.#sentBytes
    const share = Math.min(doneBytes / (this.totalBytes || 1), 1)
    const bytesPerMs = this.#sentBytes / (performance.now() - this.#startedMs)
    const leftMs = Math.max(this.totalBytes - doneBytes, 0) / bytesPerMs
    const figures = [
      `${Math.floor(share * 100)}%`,
      counted(this.records, 'record'),
      this.failed > 0 && `${this.failed.toLocaleString('en')} failed`,
      Number.isFinite(leftMs) && `${formatDuration(leftMs)} left`,
    ]
    const bar = `[${'#'.repeat(Math.floor(share * barWidth)).padEnd(barWidth, '-')}] `
    this.#line.draw((this.#line.isLive ? bar : '') + figures.filter(Boolean).join(', '))
  }
}

function formatDuration(milliseconds: number): string {
  const seconds = Math.ceil(milliseconds / 1000)
  if (seconds < 120) return `${seconds} s`
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`
}
