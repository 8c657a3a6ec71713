import { ServeError } from '../core/errors.js'
import type { CloseReason, Lease } from '../core/servable.js'
import type { ServedWorkflow, WorkflowCandidate } from '../core/workflow.js'
import { Entry, Unloadings } from './entry.js'
import type { Registry } from './registry.js'

/** Owns the workflows' names. Their own models are named in the model registry. */
export class WorkflowRegistry {
  readonly #models: Registry
  readonly #entries = new Map<string, Entry<ServedWorkflow>>()
  /** Replacements that are still loading. */
  readonly #staged = new Map<string, Entry<ServedWorkflow>>()
  readonly #unloadings = new Unloadings()

  constructor(models: Registry) {
    this.#models = models
  }

  /** Throws if a workflow of this name could not be added now. */
  checkName(name: string, mayReplace: boolean): void {
    const current = this.#entries.get(name)
    if (current === undefined && !this.#staged.has(name)) return
    if (mayReplace && current?.isWarm && !this.#staged.has(name)) return
    const detail = mayReplace
      ? 'It is still loading.'
      : 'To replace it under load, add replace=true.'
    throw new ServeError('CONFLICT', `Workflow ${name} is already registered.`, detail)
  }

  /**
   * Takes over the candidate, or throws. A new name is taken at once, and its requests wait for the
   * load. A replacement takes the name once it is warm, and the old one finishes its runs. The
   * promise rejects once nothing of the candidate is left.
   */
  add(candidate: WorkflowCandidate, mayReplace: boolean, onFailure: CloseReason): Promise<void> {
    const { name } = candidate
    this.checkName(name, mayReplace)
    const group = this.#models.stage(name, candidate.models)
    const entry = new Entry(candidate.create(group))
    const takeName = (): void => {
      const replaced = this.#entries.get(name)
      group.publish()
      this.#entries.set(name, entry)
      if (replaced !== undefined) this.#unloadings.track(replaced.retire('replaced'))
    }
    const isReplacement = this.#entries.has(name)
    if (isReplacement) this.#staged.set(name, entry)
    else takeName()
    return entry.loaded
      .then(() => {
        if (!isReplacement) return
        if (!this.#staged.delete(name))
          throw new ServeError('UNAVAILABLE', `Workflow ${name} was unregistered while it loaded.`)
        takeName()
      })
      .catch(async (error: unknown) => {
        for (const names of [this.#entries, this.#staged])
          if (names.get(name) === entry) names.delete(name)
        // Closing the models first answers the requests that wait for them.
        const models = group.members.map(({ servable }) => servable.close(onFailure))
        await this.#unloadings.track(Promise.all([...models, entry.servable.close(onFailure)]))
        throw error
      })
  }

  has(name: string): boolean {
    return this.#entries.has(name)
  }

  acquire(name: string): Lease<ServedWorkflow> {
    return this.#entry(name).lend()
  }

  get(name: string): ServedWorkflow {
    return this.#entry(name).servable
  }

  /** Sorted by name. */
  list(): ServedWorkflow[] {
    return [...this.#entries.keys()].sort().map((name) => this.get(name))
  }

  /** Frees the name at once. Resolves when every accepted run has ended and it is unloaded. */
  remove(name: string, reason: CloseReason = 'removed'): Promise<void> {
    const entries = [this.#entry(name), this.#staged.get(name)]
    this.#entries.delete(name)
    this.#staged.delete(name)
    this.#models.disown(name)
    const retired = Promise.all(entries.map((entry) => entry?.retire(reason)))
    return this.#unloadings.track(retired.then(() => {}))
  }

  async close(): Promise<void> {
    for (const names of [this.#entries, this.#staged]) {
      for (const entry of names.values()) this.#unloadings.track(entry.retire('shutdown'))
      names.clear()
    }
    await this.#unloadings.settled()
  }

  #entry(name: string): Entry<ServedWorkflow> {
    const entry = this.#entries.get(name)
    if (entry === undefined)
      throw new ServeError('WORKFLOW_NOT_FOUND', `Workflow not found: ${name}`)
    return entry
  }
}
