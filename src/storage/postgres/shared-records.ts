import type { Address, RecordStore } from '../../base/core/ledger.js'
import { Mutex } from '../../base/core/mutex.js'
import { withLedger } from '../state/format-1.js'
import {
  blankRecord,
  type Edit,
  keyOf,
  type Named,
  recordShelf,
  type ServingRecord,
  type ServingRecordStore,
} from '../state/record.js'
import type { Snapshot } from '../state/snapshot.js'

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
      const shared = await this.ledger.list<ServingRecord>(recordShelf)
      await this.copy.replace(() => shared)
    })
  }

  /** Brings in what the records lack: format 1, and then what this server had when it ran alone. */
  async #join(): Promise<void> {
    for (const old of this.#hasMigrated ? [] : await withLedger([], this.ledger))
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
    const address: Address<ServingRecord> = { shelf: recordShelf, key: keyOf(named) }
    return this.ledger.transact([address], (records) => {
      const next = change(records.get(address))
      records.set(address, next)
      return next
    })
  }
}
