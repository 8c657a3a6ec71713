import type { Address, RecordStore, Records } from '../record-store.js'
import { keysUnder, LmdbFolder } from './lmdb-folder.js'

/** Format 1 lacks the response log, and the versions that each response has been judged against. */
const format = 2

/** The record store in an LMDB folder. */
export class EmbeddedRecords extends LmdbFolder implements RecordStore {
  readonly #table = this.table<unknown, [collection: string, key: string]>('records', {
    encoding: 'json',
    isLarge: true,
  })
  readonly #records: Records = {
    get: <Value>({ collection, key }: Address<Value>) =>
      this.#table.get([collection, key]) as Value | undefined,
    set: ({ collection, key }, value) => void this.#table.putSync([collection, key], value),
  }

  constructor(path: string) {
    super(path, format)
  }

  async get<Value>(address: Address<Value>): Promise<Value | undefined> {
    return this.#records.get(address)
  }

  async list<Value>(collection: string): Promise<Value[]> {
    return [...this.#table.getRange(keysUnder(collection))].map(({ value }) => value as Value)
  }

  transact<Result>(_: unknown, change: (records: Records) => Result): Promise<Result> {
    return this.write(() => change(this.#records))
  }
}
