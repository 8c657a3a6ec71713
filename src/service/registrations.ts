import { basename } from 'node:path'
import { errorFrom, serverStopping } from '../core/errors.js'
import type { SettingsChange } from '../core/model-settings.js'
import { withDefined } from '../core/records.js'
import { redactUrl } from '../formats/redact.js'
import type { Snapshot } from '../state/snapshot.js'
import type { ModelRecord, WorkflowRecord } from '../state/snapshot-file.js'

type AnyRecord = ModelRecord | WorkflowRecord
type List = 'models' | 'workflows'

/**
 * Keeps the snapshot in step with the management API. What was named at start is not in it. An
 * archive that was downloaded into a store goes with its record.
 */
export class Registrations {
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
    return this.#swap(listOf(record), isSame, record).then(() => {})
  }

  /** For a record whose load has failed, or whose drain is over. */
  async drop(record: AnyRecord): Promise<void> {
    if (!this.#isStopping) await this.#swap(listOf(record), (other) => other === record)
  }

  /** For what could not be restored. Without a version, all of them. Resolves with whether there was any. */
  forget(list: List, name: string, version?: string): Promise<boolean> {
    return this.#swap(
      list,
      (it) => it.name === name && !it.isDraining && (version ?? versionOf(it)) === versionOf(it),
    )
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
    await Promise.all([removed, marked.catch(() => {})])
    if (record !== undefined) await this.drop(record)
  }

  changeModel(name: string, version: string, change: SettingsChange): Promise<void> {
    return this.snapshot.edit(({ models }) => {
      const record = models.find((it) => it.name === name && it.version === version)
      if (record !== undefined) record.change = withDefined(record.change, change)
    })
  }

  /** `over` holds the versions of that name that were named at start. */
  setDefault(name: string, version: string, over: readonly string[]): Promise<void> {
    return this.snapshot.edit(({ models }) => {
      for (const record of models) {
        if (record.name === name) record.defaultOver = record.version === version ? over : undefined
      }
    })
  }

  changeNode(workflow: string, node: string, change: SettingsChange): Promise<void> {
    return this.snapshot.edit(({ workflows }) => {
      const changes = workflows.find(({ name }) => name === workflow)?.changes
      const earlier = changes?.find(([name]) => name === node)
      if (earlier === undefined) changes?.push([node, change])
      else earlier[1] = withDefined(earlier[1], change)
    })
  }

  #all(list: List): readonly AnyRecord[] {
    return this.snapshot[list]
  }

  async #swap(
    list: List,
    goes: (record: AnyRecord) => boolean,
    added?: AnyRecord,
  ): Promise<boolean> {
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
    return gone.length > 0
  }
}

function listOf(record: AnyRecord): List {
  return 'version' in record ? 'models' : 'workflows'
}

function versionOf(record: AnyRecord): string | undefined {
  return 'version' in record ? record.version : undefined
}
