import { mkdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { type Database, type DatabaseOptions, type Key, open, type RootDatabase } from 'lmdb'
import { ServeError } from '../core/errors.js'

export type Table<Value, Name extends Key = string> = Database<Value, Name>

/** An LMDB folder with a format number. Its commits wait for the disk on another thread. */
export class LmdbFolder {
  readonly meta: Table<number>
  readonly #root: RootDatabase

  constructor(
    private readonly path: string,
    format: number,
  ) {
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

  table<Value, Name extends Key>(name: string, options?: DatabaseOptions): Table<Value, Name> {
    return this.#root.openDB({ ...options, name })
  }

  /** Throws, or crashes the process, if the file is damaged. */
  readThrough(small: readonly Database[], large: readonly Database[] = []): void {
    const { pageSize, lastPageNumber } = this.#root.getStats() as Record<string, number>
    const { size } = statSync(join(this.path, 'data.mdb'))
    // Large values are most of the file, and reading a damaged one only throws, unless it was cut off.
    const mayBeCutOff = size < (Number(lastPageNumber) + 1) * Number(pageSize)
    for (const table of [this.meta, ...small, ...large]) {
      const entries = mayBeCutOff || !large.includes(table) ? table.getRange() : table.getKeys()
      let count = 0
      for (const _ of entries) count += 1
      if (count !== (table.getStats() as { entryCount: number }).entryCount) {
        throw new Error('Some of its records cannot be read')
      }
    }
  }

  /** A child transaction, unlike a plain one, is undone if `change` throws. */
  async write<Result>(change: () => Result): Promise<Result> {
    try {
      return await this.#root.childTransaction(change)
    } catch (error) {
      // A failed commit has its cause in a second promise, which must not go unheard.
      await (error as { commitError?: Promise<never> }).commitError
      throw error
    }
  }

  close(): Promise<void> {
    return this.#root.close()
  }
}

/** Every key whose first part is this: no name sorts after the byte 255. */
export function keysUnder(first: string): { start: [string]; end: [string, Buffer] } {
  return { start: [first], end: [first, Buffer.of(255)] }
}
