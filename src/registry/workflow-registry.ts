import { ServeError } from '../core/errors.js'
import type { Lease, Servable } from '../core/servable.js'
import type { ServedWorkflow } from '../core/workflow.js'
import { Entry } from './entry.js'
import type { Registry } from './registry.js'

export class WorkflowEntry extends Entry<ServedWorkflow> {
  constructor(
    workflow: ServedWorkflow,
    /** The models that it loads for itself. */
    readonly members: readonly Entry<Servable>[],
  ) {
    super(workflow)
  }
}

/** The workflows that requests can reach. Their own models are named in the model registry. */
export class WorkflowRegistry {
  readonly #entries = new Map<string, WorkflowEntry>()

  constructor(private readonly models: Registry) {}

  set(name: string, entry: WorkflowEntry | undefined): void {
    for (const { servable } of this.#entries.get(name)?.members ?? [])
      this.models.set(servable.name, undefined)
    if (entry === undefined) this.#entries.delete(name)
    else this.#entries.set(name, entry)
    for (const member of entry?.members ?? []) {
      const { name: node, version } = member.servable
      const versions = new Map([[version, member]])
      this.models.set(node, { versions, defaultVersion: version, weights: [], owner: name })
    }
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

  #entry(name: string): WorkflowEntry {
    const entry = this.#entries.get(name)
    if (entry === undefined) throw workflowNotFound(name)
    return entry
  }
}

export function workflowNotFound(name: string): ServeError {
  return new ServeError('WORKFLOW_NOT_FOUND', `Workflow not found: ${name}`)
}
