import { type Clock, within } from '../core/clock.js'
import { explain, workersFailed } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { SettingsChange } from '../core/model-settings.js'
import type { ServedWorkflow, WorkflowCandidate } from '../core/workflow.js'
import type { WorkflowRegistry } from '../registry/workflow-registry.js'
import type { WorkflowRecord } from '../state/snapshot-file.js'
import { cleanupTimedOut, requireModelApi } from './refusals.js'
import type { Registrations } from './registrations.js'
import type { WorkflowIntake, WorkflowOrder } from './workflow-intake.js'

export interface WorkflowServiceOptions {
  readonly workflows: WorkflowRegistry
  readonly intake: WorkflowIntake
  readonly registrations: Registrations
  readonly clock: Clock
  readonly isModelApiEnabled: boolean
  readonly unregisterTimeoutMs: number
  loggerFor(workflow: string): Logger
}

/** A workflow that has its name, and may still be loading. */
export interface LoadingWorkflow {
  readonly ready: Promise<void>
}

/** Each management operation on workflows, once for every protocol. */
export class WorkflowService {
  readonly #options: WorkflowServiceOptions
  readonly #workflows: WorkflowRegistry

  constructor(options: WorkflowServiceOptions) {
    this.#options = options
    this.#workflows = options.workflows
  }

  requireModelApi(): void {
    requireModelApi(this.#options.isModelApiEnabled)
  }

  /** Resolves with the workflow's name once it is warm. */
  async register(order: WorkflowOrder): Promise<string> {
    this.requireModelApi()
    const { registrations, loggerFor } = this.#options
    await registrations.requireRoom()
    const { candidate, ready } = await this.#add(order)
    const { name, files } = candidate
    const record = {
      name,
      url: order.url,
      storedAs: files.storedAs,
      registration: order.registration ?? {},
      changes: [],
    }
    // A new workflow takes jobs while it loads; a replacement takes none until it is warm.
    const isNew = this.#workflows.get(name).files === files
    const early = isNew ? registrations.add(record) : undefined
    early?.catch(() => {})
    try {
      await ready
    } catch (error) {
      loggerFor(name).error(explain(error))
      if (isNew) await registrations.drop(record).catch(() => {})
      throw error
    }
    await (early ?? registrations.add(record))
    return name
  }

  /** For a workflow that the operator named. */
  loadAtStart(order: Pick<WorkflowOrder, 'url' | 'name'>): Promise<LoadingWorkflow> {
    return this.#add(order)
  }

  async restore(
    { changes, ...record }: WorkflowRecord,
    mayReplace = false,
  ): Promise<LoadingWorkflow> {
    const { ready } = await this.#add({ ...record, mayReplace })
    const update = (): Promise<unknown> => {
      const { ownModels } = this.#workflows.get(record.name)
      return Promise.all(changes.map(([node, change]) => ownModels.get(node)?.update(change)))
    }
    // A replacement has its name only once it is warm.
    return {
      ready: Promise.all([ready, mayReplace ? ready.then(update) : update()]).then(() => {}),
    }
  }

  list(): ServedWorkflow[] {
    return this.#workflows.list()
  }

  get(name: string): ServedWorkflow {
    return this.#workflows.get(name)
  }

  /** Changes each model that the workflow owns. Throws at once if it is not there. The promise has been logged. */
  update(name: string, change: SettingsChange): Promise<void> {
    const { registrations, loggerFor } = this.#options
    const updates = [...this.#workflows.get(name).ownModels].map(([node, model]) =>
      model.update(change).then(
        () => registrations.changeNode(name, node, change),
        (error: unknown) => {
          throw workersFailed(model.name, model.version, error)
        },
      ),
    )
    const updated = Promise.all(updates).then(() => loggerFor(name).info('Updated every node.'))
    updated.catch((error: unknown) => loggerFor(name).error(explain(error)))
    return updated
  }

  async unregister(name: string): Promise<void> {
    this.requireModelApi()
    const { registrations, clock, unregisterTimeoutMs } = this.#options
    if (!this.#workflows.has(name) && (await registrations.forget('workflows', name))) return
    await within(clock, unregisterTimeoutMs, this.remove(name), () => cleanupTimedOut(name))
  }

  /** Resolves once its accepted runs and jobs have ended, and it is gone. */
  async remove(name: string): Promise<void> {
    const { registrations, loggerFor } = this.#options
    await registrations.drain('workflows', name, undefined, this.#workflows.remove(name))
    loggerFor(name).info('Unregistered.')
  }

  async #add(order: WorkflowOrder): Promise<LoadingWorkflow & { candidate: WorkflowCandidate }> {
    const mayReplace = order.mayReplace ?? false
    // What a snapshot names must stay in the store, for the next start to try again.
    const onFailure = order.storedAs === undefined ? 'removed' : 'shutdown'
    const candidate = await this.#options.intake(order, (name) =>
      this.#workflows.checkName(name, mayReplace),
    )
    try {
      const ready = this.#workflows.add(candidate, mayReplace, onFailure).then(() => {
        const nodes = candidate.files.spec.nodes.map(({ name }) => name)
        this.#options
          .loggerFor(candidate.name)
          .info(`Registered, with the nodes ${nodes.join(', ')}.`)
      })
      return { candidate, ready }
    } catch (error) {
      await candidate.discard(onFailure)
      throw error
    }
  }
}
