// The stored progress of an unfinished run: a header, then a line as each file begins and ends.
import { createReadStream, existsSync } from 'node:fs'
import { dirname } from 'node:path'
import { createInterface } from 'node:readline'
import { ServeError } from '../../../base/core/errors.js'
import { isRecord, parseJsonOr } from '../../../base/core/records.js'
import { writeAtomically } from '../../../storage/state-folder.js'

/** Format 1 lacks `isCsv`. */
const format = 2

export interface RunIdentity {
  /** May change, since a server can come back at another address. */
  readonly origin: string
  /** What must not change, under the names that a message gives them. */
  readonly settings: Readonly<Record<string, unknown>>
}

export interface FileProgress {
  readonly name: string
  /** These two are the input's, from when it was begun. */
  readonly size: number
  readonly modifiedMs: number
  readonly isCsv?: boolean | undefined
  readonly finished?: { readonly records: number; readonly outputBytes: number }
}

export interface StoredProgress extends RunIdentity {
  readonly files: ReadonlyMap<string, FileProgress>
}

export async function readProgress(path: string): Promise<StoredProgress | undefined> {
  if (!existsSync(path)) return undefined
  const unreadable = (cause: string): ServeError =>
    new ServeError('CONFLICT', `${path} ${cause}`, `To start over, remove ${dirname(path)}.`)
  let identity: RunIdentity | undefined
  const files = new Map<string, FileProgress>()
  for await (const entry of readJsonLines(path)) {
    if (identity === undefined) {
      const { origin, settings } = entry
      const isKnown = entry.format === 1 || entry.format === format
      if (typeof entry.format === 'number' && !isKnown) {
        throw unreadable(`has format ${entry.format}, and this ortserve reads format ${format}`)
      }
      if (!isKnown || typeof origin !== 'string' || !isRecord(settings)) break
      identity = { origin, settings }
    } else if (isFileProgress(entry)) {
      files.set(entry.name, entry)
    }
  }
  if (identity === undefined) throw unreadable('is damaged')
  return { ...identity, files }
}

export function writeProgress(path: string, { files, ...identity }: StoredProgress): Promise<void> {
  const entries = [{ format, ...identity }, ...files.values()]
  return writeAtomically(path, entries.map(toJsonLine).join(''))
}

export function toJsonLine(entry: object): string {
  return `${JSON.stringify(entry)}\n`
}

/** Passes over a line that a crash has cut short. A missing file has none. */
export async function* readJsonLines(path: string): AsyncGenerator<Record<string, unknown>> {
  if (!existsSync(path)) return
  for await (const line of createInterface({ input: createReadStream(path) })) {
    const entry = parseJsonOr(line, undefined)
    if (isRecord(entry)) yield entry
  }
}

function isFileProgress(entry: unknown): entry is FileProgress {
  if (!isRecord(entry) || typeof entry.name !== 'string') return false
  const { size, modifiedMs, finished } = entry
  if (finished !== undefined && !isRecord(finished)) return false
  const counts = finished ? [finished.records, finished.outputBytes] : []
  return [size, modifiedMs, ...counts].every((value) => typeof value === 'number')
}
