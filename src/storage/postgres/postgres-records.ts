import { Mutex } from '../../base/core/mutex.js'
import type { Address, RecordStore } from '../record-store.js'
import {
  blankRecord,
  type Edit,
  keyOf,
  type Named,
  type ServingRecord,
  type ServingRecordStore,
  servingCollection,
} from '../serving-record.js'
import { withFormat1Records } from '../snapshot/format-1.js'
import type { Snapshot } from '../snapshot/snapshot.js'
import type { Database } from './database.js'

const idOf = ({ collection, key }: Address<unknown>): string => JSON.stringify([collection, key])

/** The record store in PostgreSQL, where a collection is the column `shelf`. */
export function postgresRecordStore(database: Database): RecordStore {
  const select = async <Value>(where: string, ...values: string[]): Promise<Value[]> => {
    const text = `SELECT value FROM ortserve_records WHERE ${where} ORDER BY key`
    const rows = await database.query<{ value: string }>(text, values)
    return rows.map(({ value }) => JSON.parse(value))
  }
  return {
    get: async <Value>({ collection, key }: Address<Value>) =>
      (await select<Value>('shelf = $1 AND key = $2', collection, key))[0],
    list: (collection) => select('shelf = $1', collection),
    transact: (addresses, change) =>
      database.transaction(addresses.map(idOf), async (query) => {
        const rows = await query<Required<Address<string>>>(
          'SELECT shelf AS collection, key, value FROM ortserve_records JOIN unnest($1::text[], $2::text[]) AS wanted (shelf, key) USING (shelf, key)',
          [addresses.map((it) => it.collection), addresses.map((it) => it.key)],
        )
        const before = new Map(rows.map((row) => [idOf(row), row.value]))
        const after = new Map(before)
        const result = change({
          get(address) {
            const value = after.get(idOf(address))
            return value === undefined ? undefined : JSON.parse(value)
          },
          set: (address, value) => void after.set(idOf(address), JSON.stringify(value)),
        })
        for (const [id, value] of after) {
          if (value === before.get(id)) continue
          await query(
            `INSERT INTO ortserve_records AS stored (shelf, key, value) VALUES ($1, $2, $3)
             ON CONFLICT (shelf, key) DO UPDATE SET value = $3, revision = stored.revision + 1`,
            [...JSON.parse(id), value],
          )
        }
        return result
      }),
    // Its connections are the cluster's.
    close: async () => {},
  }
}

/** The records of all replicas. While the database is unreachable, a start uses this one's own copy. */
export class SharedRecords implements ServingRecordStore {
  /** So that an older read never follows a newer one. */
  readonly #mutex = new Mutex()
  #hasMigrated = false
  /** The copy's `takenOver` when it was last shared. Only TorchServe's snapshots add to the copy. */
  #sharedUpTo: string | undefined

  constructor(
    private readonly store: RecordStore,
    private readonly copy: Snapshot,
  ) {}

  get all(): ServingRecord[] {
    return this.copy.all
  }

  get(named: Named): ServingRecord {
    return this.copy.get(named)
  }

  edit(named: Named, edit: Edit): Promise<void> {
    return this.#mutex.run(async () => {
      await this.#join()
      const saved = await this.#change(named, (record) => edit(record ?? blankRecord(named)))
      await this.copy.replace((all) => [...all, saved])
    })
  }

  refresh(): Promise<void> {
    return this.#mutex.run(async () => {
      await this.#join()
      const shared = await this.store.list<ServingRecord>(servingCollection)
      await this.copy.replace(() => shared)
    })
  }

  /** Brings in what the records lack: format 1, and then what this server had when it ran alone. */
  async #join(): Promise<void> {
    for (const old of this.#hasMigrated ? [] : await withFormat1Records([], this.store))
      await this.#change(old, (record) => record ?? old)
    this.#hasMigrated = true
    const { takenOver = '' } = this.copy
    if (this.#sharedUpTo === takenOver) return
    for (const own of this.all) {
      const versions = own.versions.filter((it) => it.state !== 'staged')
      await this.#change(own, (record) => {
        if (record === undefined) return { ...own, versions }
        const unknown = versions.filter(
          ({ id, version, state, origin }) =>
            origin !== 'config' &&
            !record.versions.some((it) =>
              state === 'live' ? it.version === version : it.id === id,
            ),
        )
        return { ...record, versions: [...record.versions, ...unknown] }
      })
    }
    this.#sharedUpTo = takenOver
  }

  #change(
    named: Named,
    change: (record: ServingRecord | undefined) => ServingRecord,
  ): Promise<ServingRecord> {
    const address: Address<ServingRecord> = { collection: servingCollection, key: keyOf(named) }
    return this.store.transact([address], (records) => {
      const next = change(records.get(address))
      records.set(address, next)
      return next
    })
  }
}
