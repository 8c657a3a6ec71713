import { basename } from 'node:path'
import { type Clock, pause } from '../base/core/clock.js'
import { ServeError, serverStopping, TransientError } from '../base/core/errors.js'
import {
  type Edit,
  type Kind,
  keyOf,
  type Named,
  type ServingRecord,
  type ServingRecordStore,
  type VersionRecord,
} from '../storage/serving-record.js'
import { normalize } from './edits.js'

interface StartVersion {
  readonly name: string
  readonly record: VersionRecord
  readonly isFromAll: boolean
}

/** What the config and the command line name, of one kind. */
export interface StartList {
  readonly versions: readonly StartVersion[]
  /** What the ids of its versions start with, also for an entry that was not opened. */
  readonly entries: readonly string[]
  readonly hasAll: boolean
}

const retryMs = 1000

/** The records, as this server's config edits them. Every change to what runs goes through `edit`. */
export class ServingRecords {
  readonly #lists = new Map<Kind, StartList>()
  /** Each is told of every record that may have changed, and an edit waits for it. */
  readonly listeners = new Set<(named: Named) => unknown>()

  constructor(
    private readonly store: ServingRecordStore,
    readonly isShared: boolean,
    private readonly clock: Clock,
    private readonly signal: AbortSignal,
  ) {}

  setStartList(kind: Kind, list: StartList): void {
    this.#lists.set(kind, list)
  }

  get(named: Named): ServingRecord {
    return this.#view(this.store.get(named))
  }

  all(kind: Kind): ServingRecord[] {
    const named = (this.#lists.get(kind)?.versions ?? []).map(({ name }) => name)
    const stored = this.store.all.filter((it) => it.kind === kind).map(({ name }) => name)
    return [...new Set([...named, ...stored])].map((name) => this.get({ kind, name }))
  }

  /** Resolves once the change is durable, and requests follow it. If it rejects, nothing has changed. */
  async edit(named: Named, edit: Edit): Promise<void> {
    if (this.signal.aborted) throw stopping()
    await this.store.edit(named, (stored) => this.#view(edit(this.#view(stored))))
    await this.#notify(named)
  }

  /** For what has happened already. It settles as the first attempt does, and others follow. */
  editWithRetry(named: Named, edit: Edit): Promise<void> {
    const edited = this.edit(named, edit)
    edited
      .catch(async (error: unknown) => {
        if (!isTransient(error)) return
        await pause(this.clock, retryMs, this.signal)
        void this.editWithRetry(named, edit)
      })
      .catch(() => {})
    return edited
  }

  async refresh(): Promise<void> {
    const before = new Map(this.store.all.map((it) => [keyOf(it), it]))
    await this.store.refresh()
    const after = this.store.all
    const changed = after.filter(
      (it) => JSON.stringify(it) !== JSON.stringify(before.get(keyOf(it))),
    )
    for (const it of after) before.delete(keyOf(it))
    await Promise.all([...changed, ...before.values()].map((it) => this.#notify(it)))
  }

  #notify(named: Named): Promise<unknown> {
    // Until the config has had its say, a record does not tell what should run.
    const listeners = this.#lists.has(named.kind) ? [...this.listeners] : []
    return Promise.all(listeners.map((listener) => listener(named)))
  }

  #view(record: ServingRecord): ServingRecord {
    const list = this.#lists.get(record.kind)
    return list === undefined ? record : normalize(withStartList(record, list, this.isShared))
  }
}

export function stopping(): ServeError {
  return new TransientError(serverStopping.code, serverStopping.message)
}

/** The disk is full, the database is away, or the next server will do it. */
export function isTransient(error: unknown): boolean {
  return (
    error instanceof TransientError || (error instanceof ServeError && error.code === 'NOT_SAVED')
  )
}

/**
 * The config's edit of a record. What the record has taken in before is left as later calls have
 * made it, so only the operator's own changes count. Applying it twice is as applying it once.
 */
function withStartList(record: ServingRecord, list: StartList, isShared: boolean): ServingRecord {
  const named = list.versions.filter(({ name }) => name === record.name)
  const isKept = ({ id, state, origin, source, staging }: VersionRecord): boolean => {
    if (state === 'draining') return true
    if (state !== 'removed') {
      if (origin === 'earlier-config') return list.entries.length === 0
      return origin !== 'config' || named.some((it) => it.record.id === id)
    }
    // Another replica may name it, have its download, or have an old copy of the record.
    if (isShared && (staging === undefined || source.storedAs !== undefined)) return true
    // The config would bring back what it names, and `all` any file of the store.
    return origin === 'config'
      ? list.entries.some((it) => id.startsWith(it))
      : list.hasAll && source.storedAs === undefined && !/^(https?|hf):/i.test(source.url)
  }
  const isTakenIn = ({ record: { id, version, source }, isFromAll }: StartVersion): boolean =>
    record.versions.some(
      (it) =>
        it.id === id ||
        // The store's files include those that the API has registered, or unregistered.
        (isFromAll &&
          it.origin === 'api' &&
          it.version === version &&
          (it.state === 'live' || basename(it.source.url) === basename(source.url))),
    )
  const added = named
    .filter((it) => !isTakenIn(it))
    .map(({ record: own }) => {
      const earlier = record.versions.findLast(
        ({ origin, state, version, source }) =>
          state === 'live' &&
          version === own.version &&
          (origin === 'config' || source.url === own.source.url),
      )
      return { ...own, changes: earlier?.changes ?? [] }
    })
  const versions = [...record.versions.filter(isKept), ...added]
  const [first] = named
  if (first === undefined) return { ...record, versions, namedFirst: undefined }
  const { version } = first.record
  const isNewDefault =
    record.defaultVersion === undefined ||
    !(first.isFromAll || record.namedFirst?.includes(version))
  return {
    ...record,
    versions,
    defaultVersion: isNewDefault ? version : record.defaultVersion,
    namedFirst: [version],
  }
}
