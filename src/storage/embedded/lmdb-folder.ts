import { mkdirSync, statSync } from 'node:fs'
import { appendFile, statfs } from 'node:fs/promises'
import { join } from 'node:path'
import { type Database, type DatabaseOptions, type Key, open, type RootDatabase } from 'lmdb'
import { sum } from '../../base/core/collections.js'
import { ServeError } from '../../base/core/errors.js'
import { Mutex } from '../../base/core/mutex.js'

export type Table<Value, Name extends Key> = Database<Value, Name>

type Stats = Record<
  | 'pageSize'
  | 'lastPageNumber'
  | 'entryCount'
  | 'overflowPages'
  | `tree${'Branch' | 'Leaf'}PageCount`,
  number
>

/** A write copies the pages that it changes, and the old ones are free only two commits later. */
export const bytesPerWrite = 2 ** 17
const maxWrites = 128
const growthBytes = 2 ** 18
/** Of a disk, `reserve` leaves an eighth to the other state, and at most this. */
const maxSparedBytes = 2 ** 26

/** An LMDB folder with a format number. Its commits wait for the disk on another thread. */
export class LmdbFolder {
  protected readonly meta: Table<number, string>
  /** Of large values that have been given room and have not been committed. */
  protected pendingBytes = 0
  readonly #root: RootDatabase
  readonly #file: string
  /** Each with whether its values are large. */
  readonly #tables = new Map<Database, boolean>()
  readonly #growths = new Mutex()
  readonly #starts = new Mutex()
  readonly #writes = new Set<Promise<unknown>>()
  #freeBytes: number | undefined

  constructor(path: string, format: number) {
    this.#file = join(path, 'data.mdb')
    // It holds users' data.
    mkdirSync(path, { recursive: true, mode: 0o700 })
    this.#root = open({
      path,
      noSubdir: false,
      // With it, a commit would resolve before it is flushed.
      overlappingSync: false,
      // With it, a failed commit rejects a promise that nobody can reach, which ends the process.
      eventTurnBatching: false,
    })
    this.meta = this.table('meta')
    if ((this.meta.get('format') ?? format) > format) {
      void this.#root.close()
      throw new ServeError('INTERNAL', 'A newer version of ortserve wrote it')
    }
    if (this.meta.get('format') !== format) this.meta.putSync('format', format)
  }

  protected table<Value, Name extends Key = string>(
    name: string,
    { isLarge = false, ...options }: DatabaseOptions & { isLarge?: boolean } = {},
  ): Table<Value, Name> {
    const table = this.#root.openDB<Value, Name>({ ...options, name })
    this.#tables.set(table, isLarge)
    return table
  }

  /** Throws, or crashes the process, if the file is damaged. */
  readThrough(): void {
    const { pageSize, lastPageNumber } = this.#root.getStats() as Stats
    // Large values are most of the file, and reading a damaged one only throws, unless it was cut off.
    const mayBeCutOff = statSync(this.#file).size < (lastPageNumber + 1) * pageSize
    for (const [table, isLarge] of this.#tables) {
      const entries = mayBeCutOff || !isLarge ? table.getRange() : table.getKeys()
      let count = 0
      for (const _ of entries) count += 1
      if (count !== (table.getStats() as Stats).entryCount)
        throw new Error('Some of its records cannot be read')
    }
  }

  /**
   * Grows the file until it has this much free, and resolves with the bytes that the disk lacks for
   * that. Room inside the file is safe from whatever else fills the disk.
   */
  protected async reserve(bytes: number): Promise<number> {
    if (this.freeBytes() >= bytes) return 0
    const lacking = await this.#growths.run(async () => {
      const { bavail, blocks, bsize } = await statfs(this.#file)
      const available = Math.max(0, bavail * bsize - Math.min(maxSparedBytes, (blocks * bsize) / 8))
      const missing = Math.max(0, bytes - this.freeBytes())
      if (missing === 0 || missing > available) return Math.max(0, missing - available)
      let hasFailed = false
      // An append never lands on a page that a commit has written.
      for (let left = Math.min(available, missing + growthBytes); left > 0; left -= growthBytes)
        await appendFile(this.#file, Buffer.alloc(Math.min(left, growthBytes))).catch(() => {
          hasFailed = true
        })
      this.#freeBytes = undefined
      return hasFailed ? Math.max(0, bytes - this.freeBytes()) : undefined
    })
    // A commit may have used some of the new room meanwhile.
    return lacking ?? this.reserve(bytes)
  }

  /** Writes keep their order. No more share a commit than there are free pages for, or none could follow it. */
  protected async write<Result>(change: () => Result): Promise<Result> {
    const writes = this.#writes
    const { written } = await this.#starts.run(async () => {
      const needed = this.pendingBytes + (writes.size + 1) * bytesPerWrite
      if (writes.size >= maxWrites || (writes.size > 0 && (await this.reserve(needed)) > 0))
        await Promise.allSettled(writes)
      // A child transaction, unlike a plain one, is undone if `change` throws.
      const written = this.#root.childTransaction(change)
      writes.add(written)
      return { written }
    })
    try {
      return await written
    } catch (error) {
      // A failed commit has its cause in a second promise, which must be handled too.
      await (error as { commitError?: Promise<never> }).commitError
      throw error
    } finally {
      writes.delete(written)
      this.#freeBytes = undefined
    }
  }

  async close(): Promise<void> {
    await this.#starts.idle()
    await this.#root.close()
  }

  protected freeBytes(): number {
    const used = (table: Database): number => {
      const it = table.getStats() as Stats
      return (it.treeBranchPageCount + it.treeLeafPageCount + it.overflowPages) * it.pageSize
    }
    this.#freeBytes ??= statSync(this.#file).size - sum([...this.#tables.keys()].map(used))
    return this.#freeBytes
  }
}

/** Every key whose first part is this: no name sorts after the byte 255. */
export function keysUnder(first: string): { start: [string]; end: [string, Buffer] } {
  return { start: [first], end: [first, Buffer.of(255)] }
}
