import { createHash } from 'node:crypto'
import {
  appendFileSync,
  closeSync,
  existsSync,
  fsyncSync,
  mkdirSync,
  openSync,
  readSync,
  renameSync,
  rmSync,
  statSync,
} from 'node:fs'
import { mkdir } from 'node:fs/promises'
import { dirname } from 'node:path'
import { messageOf, ServeError } from '../../../base/core/errors.js'
import { quietLogger } from '../../../base/core/logger.js'
import { StateLock } from '../../../storage/state-folder.js'
import type { InputFile } from './input-files.js'
import type { OutputOrigins, OutputPaths } from './output-paths.js'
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

  /** `failed` has the failed records of the outputs that are under way, by name. */
  constructor(
    private readonly paths: OutputPaths,
    private readonly origins: OutputOrigins,
    private readonly failed: Map<string, number[]>,
    private readonly tell: (notice: string) => void,
  ) {}

  /** Starts a new output, beside that of an earlier run. */
  begin(file: InputFile): void {
    const path = this.paths.unfinished(file.name)
    this.#writing(() => {
      this.#close(file)
      mkdirSync(dirname(path), { recursive: true })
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

  /** It takes an earlier output's place, unless it failed a record which that one has answered. */
  finish(file: InputFile, records: number): void {
    const [path, finished] = [this.paths.unfinished(file.name), this.paths.finished(file.name)]
    const [failed = [], earlier] = [this.failed.get(file.name), this.origins.get(file.name)]
    this.failed.delete(file.name)
    this.#writing(() => {
      this.#close(file)
      if (existsSync(finished)) {
        const failedBefore = new Set(earlier?.failed)
        if (failed.some((record) => !failedBefore.has(record))) {
          this.tell(`${finished} is kept, since records failed. This run's lines are in ${path}.`)
          return
        }
        // Or a power cut could leave neither.
        withFile(path, 'r+', fsyncSync)
        if (earlier === undefined && digestOf(path) !== digestOf(finished)) this.#backUp(file)
      }
      this.origins.add(file, failed)
      this.#store(file, { records, outputBytes: statSync(path).size })
      renameSync(path, finished)
    })
  }

  /** Drops what this run has written for the file. */
  discard(file: InputFile): void {
    this.failed.delete(file.name)
    this.#writing(() => {
      this.#close(file)
      rmSync(this.paths.unfinished(file.name), { force: true })
    })
  }

  /** For an output that an interrupted run has finished. */
  keep(file: InputFile): void {
    if (this.origins.get(file.name) !== undefined) return
    this.#writing(() => this.origins.add(file, this.failed.get(file.name) ?? []))
  }

  report(failures: readonly FailedRecord[]): void {
    for (const { file, record } of failures) noteFailed(this.failed, file, record)
    this.#writing(() => appendFileSync(this.paths.failures, failures.map(toJsonLine).join('')))
  }

  close(): void {
    for (const file of this.#open.keys()) this.#close(file)
  }

  #backUp({ name }: InputFile): void {
    let number = 1
    while (existsSync(this.paths.backup(name, number))) number++
    const [path, backup] = [this.paths.finished(name), this.paths.backup(name, number)]
    renameSync(path, backup)
    this.tell(`Nothing says which input ${path} was from, so it is kept as ${backup}.`)
  }

  #store({ name, size, modifiedMs, isCsv }: InputFile, finished?: FileProgress['finished']): void {
    appendFileSync(this.paths.progress, toJsonLine({ name, size, modifiedMs, isCsv, finished }))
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

export function noteFailed(failed: Map<string, number[]>, name: string, record: unknown): void {
  if (typeof record !== 'number') return
  const records = failed.get(name) ?? []
  records.push(record)
  failed.set(name, records)
}

function digestOf(path: string): string {
  const [hash, chunk] = [createHash('sha256'), Buffer.allocUnsafe(65_536)]
  withFile(path, 'r', (descriptor) => {
    for (let bytes = 1; bytes > 0; hash.update(chunk.subarray(0, bytes)))
      bytes = readSync(descriptor, chunk)
  })
  return hash.digest('hex')
}

function withFile(path: string, flags: string, use: (descriptor: number) => void): void {
  const descriptor = openSync(path, flags)
  try {
    use(descriptor)
  } finally {
    closeSync(descriptor)
  }
}

function cannotWrite({ folder }: OutputPaths, error: unknown): ServeError {
  return new ServeError('NOT_SAVED', `Cannot write in ${folder}: ${messageOf(error)}`)
}

/** Two runs in one folder would write each other's lines twice. A run that dies frees the lock. */
export async function lockOutput(
  paths: OutputPaths,
  tell: (notice: string) => void,
): Promise<StateLock> {
  await mkdir(paths.state, { recursive: true }).catch((error: unknown) => {
    throw cannotWrite(paths, error)
  })
  const lock = new StateLock(paths.state, quietLogger)
  const isLocked = await lock.take().catch(() => {
    const detail = 'Wait for it, or name another --output.'
    throw new ServeError('CONFLICT', `Another transform is writing to ${paths.folder}`, detail)
  })
  if (!isLocked) tell(`Cannot lock ${paths.folder}, so take care that no other run writes there.`)
  return lock
}
