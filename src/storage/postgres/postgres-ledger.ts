import type { Address, RecordStore, Records } from '../../base/core/ledger.js'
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
