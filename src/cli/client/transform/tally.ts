import { ServeError } from '../../../base/core/errors.js'
import { sum } from '../../../base/core/numbers.js'
import { describeFault } from '../faults.js'
import type { FailedRecord } from './output-folder.js'
import type { Resumed } from './run.js'

/** So many failures with no answer at all point to a wrong command, not to bad records. */
const hopelessFailures = 100

/** Counts what is done, earlier runs included. A file that is not split is one record. */
export class Tally {
  records: number
  failed: number
  /** Of the input. */
  bytes = 0
  /** The part of `bytes` that earlier runs did. */
  skippedBytes = 0
  lastFailure: FailedRecord | undefined
  readonly #isWarned: boolean

  constructor(resumed: Resumed) {
    this.records = resumed.records
    this.failed = sum([...resumed.failedRecords.values()].map(({ length }) => length))
    this.#isWarned = resumed.failedInVain >= hopelessFailures
  }

  skip(bytes: number): void {
    this.bytes += bytes
    this.skippedBytes += bytes
  }

  /** Throws if the run looks hopeless, unless the user has been told so and has run it again. */
  add(records: number, bytes: number, failures: readonly FailedRecord[] = []): void {
    this.records += records
    this.bytes += bytes
    this.failed += failures.length
    this.lastFailure = failures.at(-1) ?? this.lastFailure
    if (this.#isWarned || this.failed < Math.max(this.records, hopelessFailures)) return
    throw new ServeError(
      'BAD_REQUEST',
      `The first ${this.failed} records all failed. ${this.describeLastFailure()}`,
      'Check the URL, --split and --content-type. If they are right, run it again and it will not stop for this.',
    )
  }

  describeLastFailure(): string {
    if (this.lastFailure === undefined) return ''
    const { file, line, status, error } = this.lastFailure
    const place = line === undefined ? file : `${file}, line ${line}`
    return `The last was ${place}: ${describeFault({ status, message: error })}`
  }
}
