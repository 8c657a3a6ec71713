import type { Address, RecordStore, Records } from '../record-store.js'
import { keysUnder, LmdbFolder, type Table } from './lmdb-folder.js'

/** Format 1 lacks the answers that were given, and the versions that each has met. */
const format = 2

/** A ledger in an LMDB folder. */
export class LedgerFile implements RecordStore {
  readonly #folder: LmdbFolder
  readonly #table: Table<unknown, [shelf: string, key: string]>
  readonly #records: Records = {
    get: <Value>({ shelf, key }: Address<Value>) =>
      this.#table.get([shelf, key]) as Value | undefined,
    set: ({ shelf, key }, value) => void this.#table.putSync([shelf, key], value),
  }

  constructor(path: string) {
    this.#folder = new LmdbFolder(path, format)
    this.#table = this.#folder.table('records', { encoding: 'json' })
  }

  readThrough(): void {
    this.#folder.readThrough([this.#table])
  }

  async get<Value>(address: Address<Value>): Promise<Value | undefined> {
    return this.#records.get(address)
  }

  async list<Value>(shelf: string): Promise<Value[]> {
    return [...this.#table.getRange(keysUnder(shelf))].map(({ value }) => value as Value)
  }

  transact<Result>(_: unknown, change: (records: Records) => Result): Promise<Result> {
    return this.#folder.write(() => change(this.#records))
  }

  close(): Promise<void> {
    return this.#folder.close()
  }
}
