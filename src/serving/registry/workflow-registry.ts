import { ServeError } from '../../base/core/errors.js'
import type { Lease, ModelVersion } from '../../base/core/servable.js'
import type { ServedWorkflow } from '../../base/core/workflow.js'
import { Entry } from './entry.js'
import { notLoaded, type Registry } from './registry.js'

export class WorkflowEntry extends Entry<ServedWorkflow> {
  constructor(
    workflow: ServedWorkflow,
    /** The models that it loads for itself. */
    readonly members: readonly Entry<ModelVersion>[],
  ) {
    super(workflow)
  }
}

/** The workflows that requests can reach. Their own models are named in the model registry. */
export class WorkflowRegistry {
  /** A name with no entry is registered, and has not loaded. */
  readonly #entries = new Map<string, WorkflowEntry | undefined>()

  constructor(private readonly models: Registry) {}

  set(name: string, entry: WorkflowEntry | undefined, isRegistered: boolean): void {
    for (const { servable } of this.#entries.get(name)?.members ?? [])
      this.models.set(servable.name, undefined)
    if (isRegistered) this.#entries.set(name, entry)
    else this.#entries.delete(name)
    for (const member of entry?.members ?? []) {
      const { name: node, version } = member.servable
      const versions = new Map([[version, member]])
      this.models.set(node, {
        listed: [version],
        versions,
        defaultVersion: version,
        weights: [],
        owner: name,
      })
    }
  }

  has(name: string): boolean {
    return this.#entries.get(name) !== undefined
  }

  acquire(name: string): Lease<ServedWorkflow> {
    return this.#entry(name).lend()
  }

  get(name: string): ServedWorkflow {
    return this.#entry(name).servable
  }

  /** Sorted by name. */
  list(): ServedWorkflow[] {
    return [...this.#entries.keys()]
      .sort()
      .flatMap((name) => this.#entries.get(name)?.servable ?? [])
  }

  #entry(name: string): WorkflowEntry {
    const entry = this.#entries.get(name)
    if (entry !== undefined) return entry
    throw this.#entries.has(name) ? notLoaded(`Workflow ${name}`) : workflowNotFound(name)
  }
}

export function workflowNotFound(name: string): ServeError {
  return new ServeError('WORKFLOW_NOT_FOUND', `Workflow not found: ${name}`)
}
