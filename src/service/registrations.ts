import { basename } from 'node:path'
import { errorFrom, serverStopping } from '../core/errors.js'
import type { SettingsChange } from '../core/model-settings.js'
import { withDefined } from '../core/records.js'
import { redactUrl } from '../formats/redact.js'
import type { Snapshot } from '../state/snapshot.js'
import type { ModelRecord, WorkflowRecord } from '../state/snapshot-file.js'

export type AnyRecord = ModelRecord | WorkflowRecord
type List = 'models' | 'workflows'

/** What a management call has changed. */
export type RegistrationEvent = { readonly list: List; readonly name: string } & (
  | { readonly kind: 'added'; readonly record: AnyRecord }
  | { readonly kind: 'removed'; readonly version: string | undefined }
  | { readonly kind: 'chosen'; readonly version: string; readonly over: readonly string[] }
  /** `part` is a model's version, or a workflow's node. */
  | { readonly kind: 'changed'; readonly part: string; readonly change: SettingsChange }
)

/** Tells other replicas. */
export interface Announcer {
  requireReachable(): Promise<void>
  announce(event: RegistrationEvent): Promise<void>
  /** Whether this replica has tried all that the others have done to a model. */
  hasCaughtUp(model: string): Promise<boolean>
}

/**
 * Keeps the snapshot, and any other replicas, in step with the management API. What was named at
 * start is not in it. An archive that was downloaded into a store goes with its record.
 */
export class Registrations {
  announcer: Announcer | undefined
  #isStopping = false

  constructor(
    readonly snapshot: Snapshot,
    private readonly stores: Readonly<
      Record<List, { removeFromStore(name: string): Promise<void> }>
    >,
  ) {}

  /** A load or a drain that the shutdown cuts short is not over, and should come back. */
  stop(): void {
    this.#isStopping = true
  }

  /** Rejects if a new registration could not be kept. */
  async requireRoom(): Promise<void> {
    if (this.#isStopping) throw errorFrom(serverStopping)
    await this.snapshot.requireRoom()
    await this.announcer?.requireReachable()
  }

  /** Takes the place of any record with the same name and version. */
  add(record: AnyRecord): Promise<void> {
    const isSame = (other: AnyRecord): boolean =>
      other.name === record.name && versionOf(other) === versionOf(record)
    const earlier = this.#all(listOf(record)).find(isSame)
    // The new one may be the earlier one's download, named as a file of the store.
    if (earlier?.storedAs === basename(record.url)) record.storedAs ??= earlier.storedAs
    // With the archive at hand, its URL's credentials need not be on disk.
    if (record.storedAs !== undefined) record.url = redactUrl(record.url)
    const [list, { name }] = [listOf(record), record]
    return this.#tell({ kind: 'added', list, name, record }, this.#swap(list, isSame, record))
  }

  /** For a record whose load has failed. */
  async drop(record: AnyRecord): Promise<void> {
    if (this.#isStopping) return
    const [list, { name }, version] = [listOf(record), record, versionOf(record)]
    const isSame = (it: AnyRecord): boolean =>
      it.name === name && versionOf(it) === version && it.url === record.url
    if (this.#all(list).some((it) => isSame(it) && !it.isDraining))
      await this.#tell({ kind: 'removed', list, name, version }, this.#swap(list, isSame))
  }

  /** For what could not be restored. Without a version, all of them. Resolves with whether there was any. */
  async forget(list: List, name: string, version?: string): Promise<boolean> {
    const gone = this.#all(list).filter(
      (it) => it.name === name && !it.isDraining && (version ?? versionOf(it)) === versionOf(it),
    )
    const saved = this.#swap(list, (it) => gone.includes(it))
    await Promise.all([
      saved,
      ...gone.map((it) =>
        this.#tell({ kind: 'removed', list, name, version: versionOf(it) }, saved),
      ),
    ])
    return gone.length > 0
  }

  /** Until `removed` resolves, the record stays, so that its jobs still have a target after a crash. */
  async drain(
    list: List,
    name: string,
    version: string | undefined,
    removed: Promise<void>,
  ): Promise<void> {
    const record = this.#all(list).find((it) => it.name === name && versionOf(it) === version)
    const marked = this.snapshot.edit(() => {
      if (record !== undefined) record.isDraining = true
    })
    // The last edit is the one that the caller hears of.
    const drained = Promise.all([removed, marked.catch(() => {})]).then(async () => {
      if (record !== undefined && !this.#isStopping) await this.#swap(list, (it) => it === record)
    })
    await this.#tell({ kind: 'removed', list, name, version }, drained)
  }

  changeModel(name: string, version: string, change: SettingsChange): Promise<void> {
    const saved = this.snapshot.edit(({ models }) => {
      const record = models.find((it) => it.name === name && it.version === version)
      if (record !== undefined) record.change = withDefined(record.change, change)
    })
    return this.#tell({ kind: 'changed', list: 'models', name, part: version, change }, saved)
  }

  /** `over` holds the versions of that name that were named at start. */
  setDefault(name: string, version: string, over: readonly string[]): Promise<void> {
    const saved = this.snapshot.edit(({ models }) => {
      for (const record of models) {
        if (record.name === name) record.defaultOver = record.version === version ? over : undefined
      }
    })
    return this.#tell({ kind: 'chosen', list: 'models', name, version, over }, saved)
  }

  changeNode(workflow: string, node: string, change: SettingsChange): Promise<void> {
    const saved = this.snapshot.edit(({ workflows }) => {
      const changes = workflows.find(({ name }) => name === workflow)?.changes
      const earlier = changes?.find(([name]) => name === node)
      if (earlier === undefined) changes?.push([node, change])
      else earlier[1] = withDefined(earlier[1], change)
    })
    return this.#tell(
      { kind: 'changed', list: 'workflows', name: workflow, part: node, change },
      saved,
    )
  }

  async #tell(event: RegistrationEvent, saved: Promise<unknown>): Promise<void> {
    await Promise.all([saved, this.announcer?.announce(event)])
  }

  #all(list: List): readonly AnyRecord[] {
    return this.snapshot[list]
  }

  async #swap(list: List, goes: (record: AnyRecord) => boolean, added?: AnyRecord): Promise<void> {
    const gone = this.#all(list).filter(goes)
    const kept = [
      ...this.#all(list).filter((record) => !gone.includes(record)),
      ...(added ? [added] : []),
    ]
    const saved = this.snapshot.edit((contents) => Object.assign(contents, { [list]: kept }))
    // On a full disk, deleting the archive is what makes room.
    await saved.catch(() => {})
    for (const { storedAs } of gone) {
      const isUnused =
        storedAs !== undefined && !this.#all(list).some((it) => it.storedAs === storedAs)
      if (isUnused) await this.stores[list].removeFromStore(storedAs)
    }
    await saved
  }
}

function listOf(record: AnyRecord): List {
  return 'version' in record ? 'models' : 'workflows'
}

export function versionOf(record: AnyRecord): string | undefined {
  return 'version' in record ? record.version : undefined
}
