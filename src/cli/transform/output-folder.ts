import { createHash } from 'node:crypto'
import {
  appendFileSync,
  closeSync,
  createReadStream,
  createWriteStream,
  existsSync,
  fsyncSync,
  mkdirSync,
  openSync,
  readSync,
  renameSync,
  rmSync,
  statSync,
} from 'node:fs'
import { chmod, mkdir, rename, rm, stat } from 'node:fs/promises'
import { dirname, join, relative } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { quietLogger } from '../../base/core/logger.js'
import { resolveLinks } from '../../base/system/files.js'
import { StateLock, writeAtomically } from '../../storage/state-folder.js'
import { notify } from '../status-line.js'
import type { FileCheckpoint } from './checkpoint.js'
import type { InputFile } from './input-files.js'
import {
  type IndexEntry,
  indexFormat,
  type OutputPaths,
  readIndex,
  readJsonLines,
  toJsonLines,
} from './output-paths.js'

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
 * Writes the outputs and the checkpoint, in an order that `resume` can follow after a crash at any
 * point. Nothing is held back in memory: each call has reached the system when it returns.
 */
export class OutputFolder {
  readonly #open = new Map<InputFile, number>()
  /** The numbers of the failed records in each unfinished output, by name. */
  readonly #failed = new Map<string, number[]>()

  private constructor(
    readonly paths: OutputPaths,
    private readonly index: Map<string, IndexEntry>,
    private readonly realFolder: string,
  ) {}

  /** Rejects, having changed nothing, if an output of `files` would replace another input's. */
  static async open(paths: OutputPaths, files: readonly InputFile[]): Promise<OutputFolder> {
    const index = (await readIndex(paths.folder)) ?? new Map<string, IndexEntry>()
    for (const name of index.keys()) if (!existsSync(paths.finished(name))) index.delete(name)
    const realFolder = await resolveLinks(paths.folder)
    for (const { name, path, realPath } of files) {
      const earlier = index.get(name)?.input
      // A broken link fails, and so replaces nothing.
      if (earlier === undefined || earlier === relative(realFolder, realPath) || !existsSync(path))
        continue
      throw new ServeError(
        'CONFLICT',
        `${paths.finished(name)} holds the output of ${join(realFolder, earlier)}, not of ${path}`,
        'Name another --output, or remove that file.',
      )
    }
    await writeAtomically(paths.index, toJsonLines([{ format: indexFormat }, ...index.values()]))
    // Whoever may read the outputs must be able to tell them from inputs.
    await chmod(paths.index, (await stat(paths.folder)).mode & 0o666)
    return new OutputFolder(paths, index, realFolder)
  }

  /** Starts a new output, beside that of an earlier run. */
  begin(file: InputFile): void {
    const path = this.paths.unfinished(file.name)
    this.#writing(() => {
      this.#close(file)
      mkdirSync(dirname(path), { recursive: true })
      this.#open.set(file, openSync(path, 'w'))
      this.#checkpoint(file)
    })
  }

  append(file: InputFile, data: string | Buffer): void {
    this.#writing(() => {
      const descriptor = this.#open.get(file) ?? openSync(this.paths.unfinished(file.name), 'a')
      this.#open.set(file, descriptor)
      appendFileSync(descriptor, data)
    })
  }

  /** Replaces an earlier output, unless a record has failed that succeeded there. */
  finish(file: InputFile, records: number): void {
    const [path, finished] = [this.paths.unfinished(file.name), this.paths.finished(file.name)]
    const [failed = [], earlier] = [this.#failed.get(file.name), this.index.get(file.name)]
    this.#failed.delete(file.name)
    this.#writing(() => {
      this.#close(file)
      if (existsSync(finished)) {
        const failedBefore = new Set(earlier?.failed)
        if (failed.some((record) => !failedBefore.has(record))) {
          notify(`${finished} is kept, since records failed. This run's lines are in ${path}.`)
          return
        }
        // Or a power cut could leave neither.
        withFile(path, 'r+', fsyncSync)
        if (earlier === undefined && digestOf(path) !== digestOf(finished)) this.#backUp(file)
      }
      this.#addToIndex(file, failed)
      this.#checkpoint(file, { records, outputBytes: statSync(path).size })
      renameSync(path, finished)
    })
  }

  /** Drops what this run has written for the file. */
  discard(file: InputFile): void {
    this.#failed.delete(file.name)
    this.#writing(() => {
      this.#close(file)
      rmSync(this.paths.unfinished(file.name), { force: true })
    })
  }

  /** For an output that an interrupted run has finished. */
  keep(file: InputFile): void {
    if (this.index.get(file.name) !== undefined) return
    this.#writing(() => this.#addToIndex(file, this.#failed.get(file.name) ?? []))
  }

  report(failures: readonly FailedRecord[]): void {
    for (const { file, record } of failures) this.#noteFailed(file, record)
    this.#writing(() => appendFileSync(this.paths.failures, toJsonLines(failures)))
  }

  close(): void {
    for (const file of this.#open.keys()) this.#close(file)
  }

  /** Drops the stored failures that are not kept, and resolves with how many are. */
  async keepFailures(isKept: (failure: Record<string, unknown>) => boolean): Promise<number> {
    let count = 0
    const draft = await this.#draftFailures(this.paths.failures, (failure) => {
      if (!isKept(failure)) return false
      this.#noteFailed(String(failure.file), failure.record)
      count++
      return true
    })
    await rename(draft, this.paths.failures)
    return count
  }

  /** What the report says of the folder's other outputs stays. A run that dies here writes it again. */
  async writeReport(files: readonly InputFile[]): Promise<void> {
    const { report, failures } = this.paths
    const names = new Set<unknown>(files.map(({ name }) => name))
    const draft = await this.#draftFailures(report, ({ file }) => !names.has(file))
    await pipeline(createReadStream(failures), createWriteStream(draft, { flags: 'a' }))
    await (statSync(draft).size > 0 ? rename(draft, report) : rm(report, { force: true }))
  }

  /** Copies some of a file's failures to a draft, and resolves with its path. */
  async #draftFailures(
    path: string,
    isKept: (failure: Record<string, unknown>) => boolean,
  ): Promise<string> {
    const draft = `${this.paths.failures}.draft`
    await pipeline(async function* () {
      for await (const failure of readJsonLines(path))
        if (isKept(failure)) yield toJsonLines([failure])
    }, createWriteStream(draft))
    return draft
  }

  #noteFailed(name: string, record: unknown): void {
    const records = this.#failed.get(name) ?? []
    if (typeof record === 'number') records.push(record)
    this.#failed.set(name, records)
  }

  #addToIndex({ name, realPath }: InputFile, failed: readonly number[]): void {
    const entry = { name, input: relative(this.realFolder, realPath), failed }
    appendFileSync(this.paths.index, toJsonLines([entry]))
    this.index.set(name, entry)
  }

  #backUp({ name }: InputFile): void {
    let number = 1
    while (existsSync(this.paths.backup(name, number))) number++
    const [path, backup] = [this.paths.finished(name), this.paths.backup(name, number)]
    renameSync(path, backup)
    notify(`Nothing says which input ${path} was from, so it is kept as ${backup}.`)
  }

  #checkpoint(
    { name, size, modifiedMs, isCsv }: InputFile,
    finished?: FileCheckpoint['finished'],
  ): void {
    appendFileSync(
      this.paths.checkpoint,
      toJsonLines([{ name, size, modifiedMs, isCsv, finished }]),
    )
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
export async function lockOutput(paths: OutputPaths): Promise<StateLock> {
  await mkdir(paths.state, { recursive: true }).catch((error: unknown) => {
    throw cannotWrite(paths, error)
  })
  const lock = new StateLock(paths.state, quietLogger)
  const isLocked = await lock.take().catch(() => {
    const detail = 'Wait for it, or name another --output.'
    throw new ServeError('CONFLICT', `Another transform is writing to ${paths.folder}`, detail)
  })
  if (!isLocked) notify(`Cannot lock ${paths.folder}, so take care that no other run writes there.`)
  return lock
}
