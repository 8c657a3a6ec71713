import { existsSync } from 'node:fs'
import { messageOf, notSaved, ServeError, systemCodeOf } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { Mutex } from '../../base/core/mutex.js'
import {
  blankRecord,
  type Edit,
  keyOf,
  type Named,
  type ServingRecord,
  type ServingRecordStore,
} from '../serving-record.js'
import { writeAtomically } from '../state-folder.js'
import { readSnapshot, snapshotFormat } from './read-snapshot.js'

/** The serving records in one file, which is replaced whole. On a replica it is a copy of the database's. */
export class Snapshot implements ServingRecordStore {
  /** The newest of TorchServe's snapshots whose models have been taken in. */
  takenOver: string | undefined
  readonly #writes = new Mutex()
  #records: ReadonlyMap<string, ServingRecord>
  #isOurs: boolean

  /** Without a path, nothing is read or written. `lock` rejects if the folder is another server's. */
  static async open(
    path: string | undefined,
    lock: () => Promise<unknown>,
    logger: Logger,
  ): Promise<Snapshot> {
    const file = path === undefined ? undefined : await readSnapshot(path)
    return new Snapshot(path, file, lock, logger)
  }

  private constructor(
    readonly path: string | undefined,
    private readonly file: Awaited<ReturnType<typeof readSnapshot>>,
    private readonly lock: () => Promise<unknown>,
    private readonly logger: Logger,
  ) {
    this.#records = byKey(file?.records ?? [])
    this.takenOver = file?.takenOver
    this.#isOurs = file !== undefined
  }

  /** There was no file to read. */
  get isNew(): boolean {
    return this.file === undefined
  }

  /** Format 1 left the traffic to the record store, and a server that had only that wrote no file. */
  get mayLackTraffic(): boolean {
    return this.path !== undefined && this.file?.format !== snapshotFormat
  }

  get all(): ServingRecord[] {
    return [...this.#records.values()]
  }

  get(named: Named): ServingRecord {
    return this.#records.get(keyOf(named)) ?? blankRecord(named)
  }

  edit(named: Named, edit: Edit): Promise<void> {
    return this.#writes.run(async () => {
      const records = byKey([...this.all, edit(this.get(named))])
      if (this.#text(records) !== this.#text(this.#records)) await this.#write(records)
      this.#records = records
    })
  }

  async refresh(): Promise<void> {}

  /** For what the next start can work out again: it holds even if it cannot be saved. */
  replace(
    change: (all: ServingRecord[]) => readonly ServingRecord[],
    takenOver = this.takenOver,
  ): Promise<void> {
    return this.#writes
      .run(async () => {
        const isCurrent = this.isNew || !this.mayLackTraffic
        const before = this.#text(this.#records)
        this.#records = byKey(change(this.all))
        this.takenOver = takenOver
        if (!isCurrent || this.#text(this.#records) !== before) await this.#write(this.#records)
      })
      .catch((error: unknown) => this.logger.warn(`Cannot write ${this.path}: ${messageOf(error)}`))
  }

  #text(records: ReadonlyMap<string, ServingRecord>): string {
    const contents = { records: [...records.values()], takenOver: this.takenOver }
    return `${JSON.stringify({ format: snapshotFormat, ...contents }, null, 2)}\n`
  }

  async #write(records: ReadonlyMap<string, ServingRecord>): Promise<void> {
    const { path } = this
    if (path === undefined) return
    // A server that had nothing to keep has not locked the folder.
    await this.lock()
    if (!this.#isOurs && existsSync(path)) {
      const detail = 'Restart this one, with a folder of its own: --set state_dir=FOLDER.'
      throw new ServeError('CONFLICT', `Another server has saved its state in ${path}`, detail)
    }
    this.#isOurs = true
    await writeAtomically(path, this.#text(records)).catch((error: unknown) => {
      // On a read-only file system, Node's mkdir reports ENOENT.
      if (!['EROFS', 'EACCES', 'EPERM', 'ENOENT', 'ENOTDIR'].includes(systemCodeOf(error) ?? ''))
        throw notSaved('Nothing changed', path, error)
      throw new ServeError(
        'FORBIDDEN',
        `Nothing changed, because ${path} cannot be written, and a restart would undo the change.`,
        'Set state_dir to a writable folder, or start with --ncs to allow changes that do not last.',
      )
    })
  }
}

function byKey(records: readonly ServingRecord[]): Map<string, ServingRecord> {
  const latest = new Map(records.map((it) => [keyOf(it), it]))
  const isBlank = ({ versions, defaultVersion, traffic }: ServingRecord): boolean =>
    versions.length === 0 && (defaultVersion ?? traffic) === undefined
  return new Map([...latest].filter(([, record]) => !isBlank(record)))
}
