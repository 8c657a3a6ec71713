import { isDeepStrictEqual } from 'node:util'
import { explain } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { Registry } from '../registry/registry.js'
import type { WorkflowRegistry } from '../registry/workflow-registry.js'
import type { ManagementService } from '../service/management-service.js'
import type { ModelIntake } from '../service/model-intake.js'
import type { WorkflowService } from '../service/workflow-service.js'
import type { Snapshot } from '../state/snapshot.js'
import {
  type Entry,
  type ModelEntry,
  modelRecordsOf,
  type WorkflowEntry,
  workflowRecordsOf,
} from './entries.js'

export interface ApplierOptions {
  readonly registry: Registry
  readonly workflowRegistry: WorkflowRegistry
  readonly management: ManagementService
  readonly workflows: WorkflowService
  readonly intake: ModelIntake
  readonly snapshot: Snapshot
  readonly logger: Logger
}

/** Makes this replica serve what an entry says. It tells nobody, and deletes no archive. */
export class Applier {
  /** The stamps of what it has loaded, so that a second try loads only the rest. */
  readonly #loaded = new Set<string | undefined>()

  constructor(private readonly options: ApplierOptions) {}

  /**
   * `before` is what this replica has acted on so far. If it rejects, call it again with the same. It
   * stops short once the entry `isStale`.
   */
  apply(entry: Entry, before: Entry, isStale: () => boolean): Promise<void> {
    if (entry.list === 'models' && before.list === 'models')
      return this.#applyModel(entry, before, isStale)
    if (entry.list === 'workflows' && before.list === 'workflows')
      return this.#applyWorkflow(entry, before)
    return Promise.resolve()
  }

  /** The snapshot is what a start goes by, also while the database is away. */
  async copyToSnapshot(entry: Entry): Promise<void> {
    const merged = <Record extends { name: string; isDraining?: boolean; version?: string }>(
      own: Record[],
      shared: Record[],
    ): Record[] => [
      ...own.filter(
        (it) =>
          it.name !== entry.name ||
          (it.isDraining && !shared.some(({ version }) => version === it.version)),
      ),
      ...shared,
    ]
    const saved = this.options.snapshot.edit((contents) => {
      if (entry.list === 'models') contents.models = merged(contents.models, modelRecordsOf(entry))
      else contents.workflows = merged(contents.workflows, workflowRecordsOf(entry))
    })
    // A failure has been logged, and the write is tried again.
    await saved.catch(() => {})
  }

  async #applyModel(entry: ModelEntry, before: ModelEntry, isStale: () => boolean): Promise<void> {
    const { registry, management, intake, logger } = this.options
    const { name, versions, chosen } = entry
    const earlier = (version: string) => before.versions.find((it) => it.version === version)
    const faults: unknown[] = []
    for (const { version, stamp, record, change } of versions) {
      if (isStale()) return
      const isThere = registry.has(name, version)
      const step = async (): Promise<void> => {
        if (record !== undefined && !isThere) {
          await (await management.restore({ ...record, change, defaultOver: undefined })).ready
          this.#loaded.add(stamp)
          return
        }
        if (!isThere) return
        const isSwapped =
          record !== undefined && stamp !== earlier(version)?.stamp && !this.#loaded.has(stamp)
        if (isSwapped) await registry.swap(await intake(record))
        this.#loaded.add(stamp)
        if (isSwapped || !isDeepStrictEqual(change, earlier(version)?.change ?? {}))
          await registry.get(name, version).update(change)
      }
      // One version that does not load here must not hold the others back.
      await step().catch((error: unknown) => faults.push(error))
    }
    if (isStale()) return
    if (chosen !== undefined && registry.has(name, chosen.version)) {
      const named = management
        .describe(name, 'all')
        .filter(({ loadedAtStartup }) => loadedAtStartup)
      if (named.every(({ version }) => chosen.over.includes(version)))
        await registry.setDefault(name, chosen.version)
    }
    const gone = versions.filter(
      (it) =>
        it.isGone && it.stamp !== earlier(it.version)?.stamp && registry.has(name, it.version),
    )
    const isDefault = ({ version }: (typeof gone)[number]): number =>
      Number(registry.get(name, undefined).version === version)
    for (const { version } of gone.sort((one, other) => isDefault(one) - isDefault(other))) {
      // It goes on serving if its successor has not loaded.
      if (faults.length > 0 && registry.get(name, undefined).version === version) break
      this.#letDrain(registry.remove(name, version, 'replaced'))
      logger.info({ model: name, version }, 'Unregistered, as on another replica.')
    }
    if (faults.length > 0) throw faults[0]
  }

  async #applyWorkflow(entry: WorkflowEntry, before: WorkflowEntry): Promise<void> {
    const { workflowRegistry, workflows, logger } = this.options
    const { name, stamp, isGone, changes } = entry
    const [record] = workflowRecordsOf(entry)
    const [isThere, isNew] = [workflowRegistry.has(name), stamp !== before.stamp]
    if (record !== undefined && (!isThere || (isNew && !this.#loaded.has(stamp)))) {
      await (await workflows.restore(record, isThere)).ready
      this.#loaded.add(stamp)
      return
    }
    if (!isThere) return
    if (isGone && isNew) {
      this.#letDrain(workflowRegistry.remove(name, 'replaced'))
      logger.info({ workflow: name }, 'Unregistered, as on another replica.')
      return
    }
    const [{ ownModels }, earlier] = [workflowRegistry.get(name), new Map(before.changes)]
    const changed = changes.filter(
      ([node, change]) => !isDeepStrictEqual(change, earlier.get(node)),
    )
    await Promise.all(changed.map(([node, change]) => ownModels.get(node)?.update(change)))
  }

  #letDrain(removed: Promise<void>): void {
    removed.catch((error: unknown) => this.options.logger.warn(explain(error)))
  }
}
