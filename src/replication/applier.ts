import { isDeepStrictEqual } from 'node:util'
import { explain } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { SettingsChange } from '../core/model-settings.js'
import type { Servable } from '../core/servable.js'
import type { Registry } from '../registry/registry.js'
import type { WorkflowRegistry } from '../registry/workflow-registry.js'
import type { ManagementService } from '../service/management-service.js'
import type { ModelIntake } from '../service/model-intake.js'
import { type RegistrationEvent, versionOf } from '../service/registrations.js'
import type { WorkflowService } from '../service/workflow-service.js'
import {
  type Entry,
  keyOf,
  type ModelEntry,
  type VersionEntry,
  type WorkflowEntry,
  workflowRecordsOf,
} from './entries.js'

export interface ApplierOptions {
  readonly registry: Registry
  readonly workflowRegistry: WorkflowRegistry
  readonly management: ManagementService
  readonly workflows: WorkflowService
  readonly intake: ModelIntake
  readonly logger: Logger
}

type Named = Pick<Entry, 'list' | 'name'>

const partOf = (of: Named, version?: string): string => JSON.stringify([keyOf(of), version])

/** Makes this replica serve what an entry says. It tells nobody, and deletes no archive. */
export class Applier {
  /** For each version and workflow, the stamp of the registration or removal that is in effect here. */
  readonly #stamps = new Map<string, string | undefined>()
  /** Settings are not applied twice, since that would undo a call that is still under way here. */
  readonly #changes = new WeakMap<Servable, SettingsChange>()

  constructor(private readonly options: ApplierOptions) {}

  /** For what the start has done already. */
  assume(of: Named, version: string | undefined, stamp: string | undefined): void {
    this.#stamps.set(partOf(of, version), stamp)
  }

  /** A call to this replica. Another's may have come in between, so `apply` must still follow. */
  note(event: RegistrationEvent, stamp: string): void {
    if (event.kind === 'added') this.assume(event, versionOf(event.record), stamp)
    if (event.kind !== 'changed') return
    const { registry, workflowRegistry } = this.options
    const { list, name, part } = event
    const model =
      list === 'models'
        ? registry.has(name, part) && registry.get(name, part)
        : workflowRegistry.has(name) && workflowRegistry.get(name).ownModels.get(part)
    if (model) this.#changes.delete(model)
  }

  /** Does only what is still to be done, and stops short once the entry `isStale`. */
  apply(entry: Entry, isStale: () => boolean): Promise<void> {
    return entry.list === 'models'
      ? this.#applyModel(entry, isStale)
      : this.#applyWorkflow(entry, isStale)
  }

  async #applyModel(entry: ModelEntry, isStale: () => boolean): Promise<void> {
    const { registry, logger } = this.options
    const { name, versions } = entry
    const faults: unknown[] = []
    for (const version of versions) {
      // One version that does not load here must not hold the others back.
      if (!version.isGone) await this.#load(entry, version).catch((error) => faults.push(error))
      if (isStale()) return
    }
    const gone = versions.filter((it) => it.isGone && this.#isNew(entry, it.version, it.stamp))
    const heir = this.#defaultOf(entry, gone)
    const isDefault = (version: string): boolean =>
      registry.has(name, version) && registry.get(name, undefined).version === version
    if (heir !== undefined && !isDefault(heir)) await registry.setDefault(name, heir)
    if (isStale()) return
    gone.sort((one, other) => Number(isDefault(one.version)) - Number(isDefault(other.version)))
    for (const { version, stamp } of gone) {
      // It goes on serving if its successor has not loaded.
      if (faults.length > 0 && isDefault(version)) break
      if (registry.has(name, version)) {
        this.#letDrain(registry.remove(name, version, 'replaced'))
        logger.info({ model: name, version }, 'Unregistered, as on another replica.')
      }
      this.assume(entry, version, stamp)
    }
    if (faults.length > 0) throw faults[0]
  }

  async #load(entry: ModelEntry, { version, stamp, record, change }: VersionEntry): Promise<void> {
    const { registry, management, intake } = this.options
    const { name } = entry
    if (record !== undefined && !registry.has(name, version)) {
      const { ready } = await management.restore({ ...record, change, defaultOver: undefined })
      this.assume(entry, version, stamp)
      await ready
    } else if (record !== undefined && this.#isNew(entry, version, stamp)) {
      await registry.swap(await intake(record))
      this.assume(entry, version, stamp)
    }
    if (registry.has(name, version)) await this.#change(registry.get(name, version), change)
  }

  /** Without a choice, the first by the ledger's order, which need not be the one that loaded first here. */
  #defaultOf(
    { name, versions, chosen }: ModelEntry,
    gone: readonly VersionEntry[],
  ): string | undefined {
    const { registry } = this.options
    if (!registry.has(name, undefined)) return undefined
    const staying = registry
      .versionsOf(name)
      .map(({ version }) => version)
      .filter((version) => !gone.some((it) => it.version === version))
    const shared = versions.filter(({ record }) => record).map(({ version }) => version)
    const named = staying.filter((version) => !shared.includes(version))
    // A version that is new on the command line outranks an earlier choice.
    const choice = chosen && named.every((it) => chosen.over.includes(it)) ? [chosen.version] : []
    const present = registry.get(name, undefined).version
    // While the choice does not load here, the traffic stays where it is.
    const kept = choice.length > 0 || named.includes(present) ? [present] : []
    return [...choice, ...kept, ...named, ...shared].find((it) => staying.includes(it))
  }

  async #applyWorkflow(entry: WorkflowEntry, isStale: () => boolean): Promise<void> {
    const { workflowRegistry, workflows, logger } = this.options
    const { name, stamp, isGone, changes } = entry
    const [record] = workflowRecordsOf(entry)
    const [isThere, isNew] = [workflowRegistry.has(name), this.#isNew(entry, undefined, stamp)]
    if (record !== undefined && (!isThere || isNew)) {
      await (await workflows.restore(record, isThere)).ready
    } else if (isThere && isGone && isNew) {
      this.#letDrain(workflowRegistry.remove(name, 'replaced'))
      logger.info({ workflow: name }, 'Unregistered, as on another replica.')
    }
    if (isNew) this.assume(entry, undefined, stamp)
    if (!workflowRegistry.has(name) || isStale()) return
    const { ownModels } = workflowRegistry.get(name)
    await Promise.all(changes.map(([node, change]) => this.#change(ownModels.get(node), change)))
  }

  async #change(model: Servable | undefined, change: SettingsChange): Promise<void> {
    if (model === undefined || isDeepStrictEqual(this.#changes.get(model), change)) return
    const { settings, minWorkers, maxWorkers } = model.status()
    const present = { ...settings, workers: { minWorkers, maxWorkers } }
    this.#changes.set(model, change)
    if (isDeepStrictEqual({ ...present, ...change }, present)) return
    await model.update(change).catch((error: unknown) => {
      this.#changes.delete(model)
      throw error
    })
  }

  #isNew(of: Named, version: string | undefined, stamp: string | undefined): boolean {
    return this.#stamps.get(partOf(of, version)) !== stamp
  }

  #letDrain(removed: Promise<void>): void {
    removed.catch((error: unknown) => this.options.logger.warn(explain(error)))
  }
}
