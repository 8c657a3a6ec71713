import type { Cancel, Clock } from '../core/clock.js'
import { messageOf, systemCodeOf } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import { Turns } from '../core/turns.js'
import { rehearseWrite, writeAtomically } from './atomic-file.js'
import { notSaved } from './not-saved.js'
import {
  type Contents,
  formatSnapshot,
  type ModelRecord,
  readSnapshot,
  type WorkflowRecord,
} from './snapshot-file.js'

const retryMs = 1000
/** More than one more record needs. */
const spareText = ' '.repeat(4096)

/** What was registered through the management API, kept on disk so that a restart brings it back. */
export class Snapshot {
  readonly #writes = new Turns()
  #hasEverWritten = false
  #isClosed = false
  /** Set while the file is behind. */
  #cancelRetry: Cancel | undefined
  #follower: (() => Promise<void>) | undefined

  /** Without a path, nothing is read or written. */
  static async open(path: string | undefined, clock: Clock, logger: Logger): Promise<Snapshot> {
    const contents = path === undefined ? undefined : await readSnapshot(path)
    const empty = { models: [], workflows: [] }
    return new Snapshot(path, contents === undefined, contents ?? empty, clock, logger)
  }

  private constructor(
    readonly path: string | undefined,
    /** There was no file to read. */
    readonly isNew: boolean,
    private readonly contents: Contents,
    private readonly clock: Clock,
    private readonly logger: Logger,
  ) {}

  get models(): readonly ModelRecord[] {
    return this.contents.models
  }

  get workflows(): readonly WorkflowRecord[] {
    return this.contents.workflows
  }

  get takenOver(): string | undefined {
    return this.contents.takenOver
  }

  /** Each edit calls it and waits for it, even one that changes nothing here. It must not reject. */
  follow(follower: (() => Promise<void>) | undefined): void {
    this.#follower = follower
  }

  /** Rejects if one more record could not be saved just now. */
  requireRoom(): Promise<void> {
    return this.#inTurn((path) =>
      rehearseWrite(path, formatSnapshot(this.contents) + spareText).catch((error: unknown) => {
        if (!this.#isReadOnly(error)) throw notSaved('Nothing was registered', path, error)
      }),
    )
  }

  /** Resolves once the edit is on disk. If it rejects, the edit stands, and is saved when it can be. */
  edit(change: (contents: Contents) => void): Promise<void> {
    const before = formatSnapshot(this.contents)
    change(this.contents)
    const isChanged = formatSnapshot(this.contents) !== before
    const saved = this.#inTurn(async (path) => (isChanged ? this.#write(path) : undefined))
    return this.#follower === undefined ? saved : saved.finally(this.#follower)
  }

  /** Tries once more if the file is behind. */
  async close(): Promise<void> {
    this.#isClosed = true
    await this.#inTurn(async (path) => {
      if (this.#cancelRetry === undefined) return
      await this.#write(path).catch(() =>
        this.logger.error(`The latest changes are not in ${path}.`),
      )
    })
  }

  #inTurn(step: (path: string) => Promise<void>): Promise<void> {
    const { path } = this
    return this.#writes.take(() => (path === undefined ? undefined : step(path)))
  }

  async #write(path: string): Promise<void> {
    const wasBehind = this.#cancelRetry !== undefined
    this.#cancelRetry?.()
    this.#cancelRetry = undefined
    try {
      await writeAtomically(path, formatSnapshot(this.contents))
      this.#hasEverWritten = true
      if (wasBehind) this.logger.info(`${path} is up to date again.`)
    } catch (error) {
      const complaint = `Cannot write ${path}, so the change will not survive a restart: ${messageOf(error)}`
      if (this.#isReadOnly(error)) return this.logger.warn(complaint)
      if (!wasBehind) this.logger.error(`${complaint}. The server keeps trying.`)
      const retry = (): void => void this.#inTurn(() => this.#write(path)).catch(() => {})
      if (!this.#isClosed) this.#cancelRetry = this.clock.after(retryMs, retry)
      throw notSaved('The change is in effect, but is not saved yet', path, error)
    }
  }

  /** A container with a read-only file system is no fault, and its management API must work. */
  #isReadOnly(error: unknown): boolean {
    // There, Node's mkdir reports ENOENT.
    const isForbidden = ['EROFS', 'EACCES', 'EPERM', 'ENOENT'].includes(systemCodeOf(error) ?? '')
    return isForbidden && !this.#hasEverWritten
  }
}
