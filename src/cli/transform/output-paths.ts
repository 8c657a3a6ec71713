// The layout of an output folder, and its files of JSON lines.
import { createReadStream, existsSync } from 'node:fs'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { isRecord, parseJsonOr } from '../../base/core/collections.js'
import { ServeError } from '../../base/core/errors.js'

export const reportName = 'failed-records.jsonl'

/** Where everything is in an output folder. */
export class OutputPaths {
  readonly report: string
  /** Says which input each output is from. It stays when a run ends. */
  readonly index: string
  /** This folder exists only while a run is unfinished. */
  readonly state: string
  readonly checkpoint: string
  /** Becomes the report. */
  readonly failures: string

  constructor(readonly folder: string) {
    this.report = join(folder, reportName)
    this.index = join(folder, '.ortserve-outputs.jsonl')
    this.state = join(folder, '.ortserve-transform')
    this.checkpoint = join(this.state, 'progress.jsonl')
    this.failures = join(this.state, 'failures.jsonl')
  }

  finished(name: string): string {
    return join(this.folder, `${name}.out`)
  }

  unfinished(name: string): string {
    return `${this.finished(name)}.part`
  }

  /** Numbered as by `cp --backup=numbered`. */
  backup(name: string, number: number): string {
    return `${this.finished(name)}.~${number}~`
  }
}

/** The three endings above. */
export const outputEnding = /\.out(\.part|\.~\d+~)?$/

export const indexFormat = 1

/** A line of the index, after its header. */
export interface IndexEntry {
  readonly name: string
  /** Relative to the output folder, so that the two can be moved together. */
  readonly input: string
  /** The records whose lines hold an error. */
  readonly failed: readonly number[]
}

/** By the input's name. Undefined for a folder that has no index. */
export async function readIndex(folder: string): Promise<Map<string, IndexEntry> | undefined> {
  const path = new OutputPaths(folder).index
  if (!existsSync(path)) return undefined
  const index = new Map<string, IndexEntry>()
  for await (const { name, input, failed, format = indexFormat } of readJsonLines(path)) {
    if (format !== indexFormat) {
      const message = `${path} has format ${format}, and this ortserve reads format ${indexFormat}`
      throw new ServeError('CONFLICT', message, 'Use the version that wrote it.')
    }
    if (typeof name === 'string' && typeof input === 'string' && Array.isArray(failed))
      index.set(name, { name, input, failed })
  }
  return index
}

export function toJsonLines(entries: readonly object[]): string {
  return entries.map((entry) => `${JSON.stringify(entry)}\n`).join('')
}

/** Skips a line that a crash has cut short. A missing file has no lines. */
export async function* readJsonLines(path: string): AsyncGenerator<Record<string, unknown>> {
  if (!existsSync(path)) return
  for await (const line of createInterface({ input: createReadStream(path) })) {
    const entry = parseJsonOr(line, undefined)
    if (isRecord(entry)) yield entry
  }
}
