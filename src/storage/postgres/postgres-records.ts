import { Mutex } from '../../base/core/mutex.js'
import type { Address, RecordStore, Records } from '../record-store.js'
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

interface Row {
  readonly shelf: string
  readonly key: string
  readonly value: string
}

const idOf = ({ shelf, key }: Address<unknown> | Row): string => JSON.stringify([shelf, key])

export function postgresLedger(database: Database): RecordStore {
  const select = async <Value>(where: string, values: readonly string[]): Promise<Value[]> => {
    const rows = await database.query<Row>(
      `SELECT value FROM ortserve_records WHERE ${where} ORDER BY key`,
      values,
    )
    return rows.map(({ value }) => JSON.parse(value))
  }
  return {
    get: async <Value>({ shelf, key }: Address<Value>) =>
      (await select<Value>('shelf = $1 AND key = $2', [shelf, key]))[0],
    list: (shelf) => select('shelf = $1', [shelf]),
    transact: (addresses, change) =>
      database.transaction(addresses.map(idOf), async (query) => {
        const rows = await query<Row>(
          'SELECT shelf, key, value FROM ortserve_records JOIN unnest($1::text[], $2::text[]) AS wanted (shelf, key) USING (shelf, key)',
          [addresses.map(({ shelf }) => shelf), addresses.map(({ key }) => key)],
        )
        const values = new Map(rows.map((row) => [idOf(row), row.value]))
        const changed = new Map<string, Row>()
        const records: Records = {
          get(address) {
            const value = changed.get(idOf(address))?.value ?? values.get(idOf(address))
            return value === undefined ? undefined : JSON.parse(value)
          },
          set: ({ shelf, key }, value) =>
            void changed.set(idOf({ shelf, key }), { shelf, key, value: JSON.stringify(value) }),
        }
        const result = change(records)
        for (const [id, { shelf, key, value }] of changed) {
          if (value === values.get(id)) continue
          await query(
            `INSERT INTO ortserve_records AS stored (shelf, key, value) VALUES ($1, $2, $3)
             ON CONFLICT (shelf, key) DO UPDATE SET value = $3, revision = stored.revision + 1`,
            [shelf, key, value],
          )
        }
        return result
      }),
    // Its connections are the cluster's.
    close: async () => {},
  }
}

/** The records of all replicas. A start goes by this one's own copy while the database is away. */
export class SharedRecords implements ServingRecordStore {
  /** So that an older read never follows a newer one. */
  readonly #turns = new Mutex()
  #hasMigrated = false
  /** The copy gains models from nowhere else than TorchServe's snapshots. */
  #sharedUpTo: string | undefined

  constructor(
    private readonly ledger: RecordStore,
    private readonly copy: Snapshot,
  ) {}

  get all(): ServingRecord[] {
    return this.copy.all
  }

  get(named: Named): ServingRecord {
    return this.copy.get(named)
  }

  edit(named: Named, edit: Edit): Promise<void> {
    return this.#turns.take(async () => {
      await this.#join()
      const saved = await this.#change(named, (record) => edit(record ?? blankRecord(named)))
      await this.copy.replace((all) => [...all, saved])
    })
  }

  refresh(): Promise<void> {
    return this.#turns.take(async () => {
      await this.#join()
      const shared = await this.ledger.list<ServingRecord>(servingCollection)
      await this.copy.replace(() => shared)
    })
  }

  /** Brings in what the records lack: format 1, and then what this server had when it ran alone. */
  async #join(): Promise<void> {
    for (const old of this.#hasMigrated ? [] : await withFormat1Records([], this.ledger))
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
    const address: Address<ServingRecord> = { shelf: servingCollection, key: keyOf(named) }
    return this.ledger.transact([address], (records) => {
      const next = change(records.get(address))
      records.set(address, next)
      return next
    })
  }
}
