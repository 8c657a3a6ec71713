import type { SettingsChange } from '../core/model-settings.js'
import type { ModelRecord, Snapshot, WorkflowRecord } from '../state/snapshot.js'

/** Keeps the snapshot in step with the management API. What was named at start is not in it. */
export class Registrations {
  #isFrozen = false

  constructor(readonly snapshot: Snapshot) {}

  /** A load that the shutdown cuts short has not failed, and should come back. */
  freezeFailures(): void {
    this.#isFrozen = true
  }

  addModel(record: ModelRecord): Promise<void> {
    return this.snapshot.edit((contents) => {
      const others = contents.models.filter(
        (it) => it.name !== record.name || it.version !== record.version,
      )
      contents.models = [...others, record]
    })
  }

  /** Without a version, all of them. Resolves with whether there was any. */
  dropModel(name: string, version: string | undefined): Promise<boolean> {
    return this.#drop('models', (it) => it.name === name && (version ?? it.version) === it.version)
  }

  async dropFailed(record: ModelRecord | WorkflowRecord): Promise<void> {
    if (!this.#isFrozen)
      await this.#drop('version' in record ? 'models' : 'workflows', (it) => it === record)
  }

  changeModel(name: string, version: string, change: SettingsChange): Promise<void> {
    return this.snapshot.edit(({ models }) => {
      const record = models.find((it) => it.name === name && it.version === version)
      if (record !== undefined) record.change = merge(record.change, change)
    })
  }

  setDefault(name: string, version: string): Promise<void> {
    return this.snapshot.edit(({ models }) => {
      for (const record of models)
        if (record.name === name) record.isDefault = record.version === version
    })
  }

  addWorkflow(record: WorkflowRecord): Promise<void> {
    return this.snapshot.edit((contents) => {
      contents.workflows = [
        ...contents.workflows.filter(({ name }) => name !== record.name),
        record,
      ]
    })
  }

  /** Resolves with whether there was one. */
  dropWorkflow(name: string): Promise<boolean> {
    return this.#drop('workflows', (it) => it.name === name)
  }

  changeNode(workflow: string, node: string, change: SettingsChange): Promise<void> {
    return this.snapshot.edit(({ workflows }) => {
      const changes = workflows.find(({ name }) => name === workflow)?.changes
      const earlier = changes?.find(([name]) => name === node)
      if (earlier === undefined) changes?.push([node, change])
      else earlier[1] = merge(earlier[1], change)
    })
  }

  async #drop<List extends 'models' | 'workflows'>(
    list: List,
    matches: (record: Snapshot[List][number]) => boolean,
  ): Promise<boolean> {
    let count = 0
    await this.snapshot.edit((contents) => {
      const records: Snapshot[List][number][] = contents[list]
      for (let at = records.findIndex(matches); at !== -1; at = records.findIndex(matches)) {
        count += records.splice(at, 1).length
      }
    })
    return count > 0
  }
}

/** Later fields win, unless they are absent. */
function merge(earlier: SettingsChange, later: SettingsChange): SettingsChange {
  const given = Object.entries(later).filter(([, value]) => value !== undefined)
  return { ...earlier, ...Object.fromEntries(given) }
}
