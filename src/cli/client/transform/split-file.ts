import { messageOf } from '../../../base/core/errors.js'
import { type InputRecord, readRecords } from '../records.js'
import type { Step } from './in-order.js'
import type { InputFile } from './input-files.js'
import type { FailedRecord } from './output-folder.js'
import { failureRecord, type Grouping, type RecordResult, sendGroup } from './record-groups.js'
import type { RunParts } from './run-parts.js'

/** Sends a file record by record, and writes a record for each. */
export class SplitFile {
  /** The records that the output has, and how far into the input they reach. */
  #written: number
  #position = 0

  constructor(
    private readonly file: InputFile,
    private readonly grouping: Grouping,
    private readonly keptRecords: number,
    private readonly parts: RunParts,
  ) {
    this.#written = keptRecords
  }

  async *steps(): AsyncGenerator<Step> {
    const { sender, signal } = this.parts
    try {
      for await (const { records, weight } of this.#groups()) {
        const results = sendGroup(records, this.grouping, sender)
        yield { weight, ready: results.then((all) => () => this.#write(records, all)) }
      }
    } catch (error) {
      signal.throwIfAborted()
      yield inTurn(() => this.#giveUp(error))
      return
    }
    yield inTurn(() => this.#finish())
  }

  async *#groups(): AsyncGenerator<{ records: InputRecord[]; weight: number }> {
    const { mostRecords, mostBytes } = this.grouping
    let toSkip = this.keptRecords
    let group = { records: [] as InputRecord[], weight: 0 }
    for await (const records of readRecords(this.file.path, this.grouping.contentType)) {
      this.parts.signal.throwIfAborted()
      for (const record of records) {
        if (toSkip-- > 0) {
          this.parts.tally.skip(this.#advanceTo(record.position))
          continue
        }
        const weight = record.bytes.length + 1
        const { length } = group.records
        if (length === mostRecords || (length > 0 && group.weight + weight > mostBytes)) {
          yield group
          group = { records: [], weight: 0 }
        }
        group.records.push(record)
        group.weight += weight
      }
    }
    if (group.records.length > 0) yield group
  }

  #write(records: readonly InputRecord[], results: readonly RecordResult[]): void {
    const { output, tally } = this.parts
    const failures: FailedRecord[] = []
    const lines = results.map((result, index) => {
      if (typeof result === 'string') return result
      const { status, message: error } = result
      const place = { record: this.#written + index + 1, line: records[index]?.line }
      failures.push({ file: this.file.name, ...place, status, error })
      return failureRecord(error, status, this.grouping)
    })
    if (this.#written === 0) output.begin(this.file)
    if (failures.length > 0) output.report(failures)
    output.append(this.file, `${lines.join('\n')}\n`)
    this.#written += lines.length
    tally.add(lines.length, this.#advanceTo(records.at(-1)?.position ?? 0), failures)
  }

  #finish(): void {
    const { output, tally } = this.parts
    if (this.#written === 0) output.begin(this.file)
    output.finish(this.file, this.#written)
    tally.add(0, this.#advanceTo(this.file.size))
  }

  /** The file cannot be read to its end. The others may yet be. */
  #giveUp(error: unknown): void {
    const { output, tally } = this.parts
    const failures = [{ file: this.file.name, error: messageOf(error) }]
    output.discard(this.file)
    output.report(failures)
    tally.add(1, this.#advanceTo(this.file.size), failures)
  }

  #advanceTo(position: number): number {
    const bytes = position - this.#position
    this.#position = position
    return bytes
  }
}

function inTurn(commit: () => void): Step {
  return { weight: 0, ready: Promise.resolve(commit) }
}
