import {
  appendFileSync,
  closeSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  statSync,
} from 'node:fs'
import { dirname } from 'node:path'
import { messageOf, ServeError } from '../../core/errors.js'
import type { InputFile } from './input-files.js'
import type { OutputPaths } from './output-paths.js'
import { type FileProgress, toJsonLine } from './progress-file.js'

/** A line of the report. One with no `record` is about the whole file. */
export interface FailedRecord {
  readonly file: string
  /** Its line in the output, and in the input. They differ by the blank lines. */
  readonly record?: number | undefined
  readonly line?: number | undefined
  readonly status?: number | undefined
  readonly error: string
}

/**
 * Writes the outputs and the progress, in an order that `resume` can follow after a crash at any
 * point. Nothing is held back in memory: each call has reached the system when it returns.
 */
export class OutputFolder {
  readonly #open = new Map<InputFile, number>()

  constructor(private readonly paths: OutputPaths) {}

  /** Empties the file's output. */
  begin(file: InputFile): void {
    const path = this.paths.unfinished(file.name)
    this.#writing(() => {
      this.#close(file)
      mkdirSync(dirname(path), { recursive: true })
      rmSync(this.paths.finished(file.name), { force: true })
      this.#open.set(file, openSync(path, 'w'))
      this.#store(file)
    })
  }

  append(file: InputFile, data: string | Buffer): void {
    this.#writing(() => {
      const descriptor = this.#open.get(file) ?? openSync(this.paths.unfinished(file.name), 'a')
      this.#open.set(file, descriptor)
      appendFileSync(descriptor, data)
    })
  }

  finish(file: InputFile, records: number): void {
    const path = this.paths.unfinished(file.name)
    this.#writing(() => {
      this.#close(file)
      this.#store(file, { records, outputBytes: statSync(path).size })
      renameSync(path, this.paths.finished(file.name))
    })
  }

  /** Leaves the file with no output, not even that of an earlier run. */
  discard(file: InputFile): void {
    this.#writing(() => {
      this.#close(file)
      rmSync(this.paths.unfinished(file.name), { force: true })
      rmSync(this.paths.finished(file.name), { force: true })
    })
  }

  report(failures: readonly FailedRecord[]): void {
    this.#writing(() => appendFileSync(this.paths.failures, failures.map(toJsonLine).join('')))
  }

  close(): void {
    for (const file of this.#open.keys()) this.#close(file)
  }

  #store({ name, size, modifiedMs }: InputFile, finished?: FileProgress['finished']): void {
    appendFileSync(this.paths.progress, toJsonLine({ name, size, modifiedMs, finished }))
  }

  #close(file: InputFile): void {
    const descriptor = this.#open.get(file)
    this.#open.delete(file)
    if (descriptor !== undefined) closeSync(descriptor)
  }

  #writing(write: () => void): void {
    try {
      write()
    } catch (error) {
      throw cannotWrite(this.paths, error)
    }
  }
}

export function cannotWrite({ folder }: OutputPaths, error: unknown): ServeError {
  return new ServeError('NOT_SAVED', `Cannot write in ${folder}: ${messageOf(error)}`)
}
