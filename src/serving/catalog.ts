import type { Target } from '../base/core/inference.js'
import type { Lease, Servable } from '../base/core/servable.js'
import type { Registry, WorkflowRegistry } from './registry.js'

export interface Listing {
  readonly target: Target
  readonly servable: Servable
  /** The one that `target` comes to. A workflow has none. */
  readonly version: string | undefined
  readonly isReady: boolean
}

/** Models and workflows under one set of names, for the protocols that know only models. */
export class Catalog {
  constructor(
    private readonly models: Registry,
    private readonly workflows: WorkflowRegistry,
  ) {}

  has(name: string): boolean {
    return this.models.has(name, undefined) || this.workflows.has(name)
  }

  /** A model outranks a workflow of its name. Throws if there is neither. */
  find(name: string, asked?: string | undefined): Listing {
    const { models, workflows } = this
    if (!models.has(name, undefined) && workflows.has(name) && (asked ?? '1') === '1')
      return listingOf({ kind: 'workflow', name, version: undefined }, workflows.acquire(name))
    // Triton's tools take a version for a whole number.
    const isShortened = asked && !models.has(name, asked) && models.has(name, `${asked}.0`)
    const version = isShortened ? `${asked}.0` : asked
    return listingOf({ kind: 'model', name, version }, models.acquire(name, version))
  }

  /** The part of a query that the target's handler takes as parameters. */
  parametersIn<Value>({ name, version }: Target, query: Record<string, Value>) {
    if (!this.models.has(name, version)) return undefined
    const { input, queryParameters } = this.models.get(name, version).builtInHandler ?? {}
    if (input === 'text' || input === 'audio') return query
    const taken = Object.entries(query).filter(([key]) => queryParameters?.includes(key))
    return taken.length > 0 ? Object.fromEntries(taken) : undefined
  }

  versionsOf(name: string): Listing[] {
    if (!this.models.has(name, undefined)) return [this.find(name)]
    return this.models.versionsOf(name).map(({ version }) => this.find(name, version))
  }

  /** Sorted by name, and without the workflows' own models. */
  list(): Listing[] {
    const models = this.models.defaults().filter(({ name }) => !this.models.ownerOf(name))
    const names = new Set([...models, ...this.workflows.list()].map(({ name }) => name))
    return [...names].sort().map((name) => this.find(name))
  }

  /** What a request with no name means: the only model named at start, else the only workflow. */
  findOnly(): Listing | undefined {
    const all = this.list()
    const atStart = all.filter(
      ({ target: { kind, name } }) =>
        kind === 'model' && this.models.versionsOf(name).some((it) => it.status().loadedAtStartup),
    )
    const choice = atStart.length > 0 ? atStart : all.filter((it) => it.target.kind === 'workflow')
    return choice.length === 1 ? choice[0] : undefined
  }
}

function listingOf(target: Target, lease: Lease): Listing {
  lease.release()
  const servable = lease.servable
  const version = target.kind === 'model' ? servable.first.version : undefined
  return {
    target,
    servable,
    version,
    isReady: lease.isWarm && servable.unavailableCause === undefined,
  }
}
