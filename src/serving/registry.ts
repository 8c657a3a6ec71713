import { ServeError } from '../base/core/errors.js'
import type { Lease, ModelVersion, Servable } from '../base/core/servable.js'
import type { Traffic } from '../storage/serving-record.js'
import type { Workflow } from './workflows/workflow.js'

/** One loading or loaded model version or workflow. It is its own lease, so a lease allocates nothing. */
export class RegistryEntry<Held extends Servable = Servable> implements Lease<Held> {
  isWarm = false
  isDraining = false
  #hasFailed = false
  #leases = 0
  #onIdle: (() => void) | undefined
  #gone: Promise<void> | undefined

  constructor(readonly servable: Held) {}

  /** It is draining, and its last lease has come back. */
  get isClosing(): boolean {
    return this.isDraining && (this.#leases === 0 || this.#hasFailed)
  }

  async start(): Promise<void> {
    try {
      await this.servable.start()
      this.isWarm = true
    } catch (error) {
      // Its queued requests hold leases that only closing will end.
      this.#hasFailed = true
      this.#onIdle?.()
      throw error
    }
  }

  acquire(): Lease<Held> {
    this.#leases += 1
    return this
  }

  release(): void {
    this.#leases -= 1
    if (this.#leases === 0) this.#onIdle?.()
  }

  /** Waits for the leases to come back, and unloads. */
  drain(waitsForRuns = true): Promise<void> {
    this.isDraining = true
    this.#gone ??= new Promise<void>((resolve) => {
      this.#onIdle = resolve
      if (this.isClosing) resolve()
      else this.servable.flush()
    }).then(() => this.servable.close(waitsForRuns))
    return this.#gone
  }
}

/** Where the requests for one model go. */
export interface Routes extends Pick<Traffic, 'weights' | 'stickyHeader'> {
  /** Those that are registered. Some may not have loaded. */
  readonly listed: readonly string[]
  /** Those that can take requests. */
  readonly versions: ReadonlyMap<string, RegistryEntry<ModelVersion>>
  readonly defaultVersion: string
  /** The workflow that has it as a node. */
  readonly owner?: string | undefined
}

/** The models that requests can reach. The reconciler alone sets them. */
export class Registry {
  readonly #models = new Map<string, Routes>()

  set(name: string, routes: Routes | undefined): void {
    if (routes === undefined) this.#models.delete(name)
    else this.#models.set(name, routes)
  }

  routesOf(name: string): Routes | undefined {
    return this.#models.get(name)
  }

  ownerOf(name: string): string | undefined {
    return this.#models.get(name)?.owner
  }

  has(name: string, version: string | undefined): boolean {
    const routes = this.#models.get(name)
    return routes?.versions.has(version ?? routes.defaultVersion) ?? false
  }

  /** Whether it is one of several versions. */
  hasOthers(name: string, version: string): boolean {
    const versions = this.#models.get(name)?.versions
    return versions !== undefined && versions.size > 1 && versions.has(version)
  }

  acquire(name: string, version: string | undefined): Lease<ModelVersion> {
    return this.#entry(name, version).acquire()
  }

  /** Without a version, the default one. */
  get(name: string, version: string | undefined): ModelVersion {
    return this.#entry(name, version).servable
  }

  versionsOf(name: string): ModelVersion[] {
    const { versions } = this.#routes(name)
    if (versions.size === 0) throw notLoaded(`Model ${name}`)
    return [...versions.values()].map((entry) => entry.servable)
  }

  /** The default version of each model, sorted by name. */
  defaults(): ModelVersion[] {
    const names = [...this.#models.keys()].filter((name) => this.has(name, undefined))
    return names.sort().map((name) => this.get(name, undefined))
  }

  #routes(name: string): Routes {
    const routes = this.#models.get(name)
    if (routes === undefined) throw modelNotFound(name)
    return routes
  }

  #entry(name: string, asked: string | undefined): RegistryEntry<ModelVersion> {
    const { versions, defaultVersion, listed } = this.#routes(name)
    const version = asked ?? defaultVersion
    const entry = versions.get(version)
    if (entry !== undefined) return entry
    throw listed.includes(version)
      ? notLoaded(`Version ${version} of ${name}`)
      : versionNotFound(name, version)
  }
}

export function notLoaded(subject: string): ServeError {
  const detail = 'Try again later. If it does not load, the log has the cause.'
  return new ServeError('UNAVAILABLE', `${subject} is registered, but not loaded`, detail)
}

export function modelNotFound(name: string): ServeError {
  return new ServeError('MODEL_NOT_FOUND', `Model not found: ${name}`)
}

export function versionNotFound(name: string, version: string): ServeError {
  const message = `Model version: ${version} does not exist for model: ${name}`
  return new ServeError('VERSION_NOT_FOUND', message)
}

export class WorkflowEntry extends RegistryEntry<Workflow> {
  constructor(
    workflow: Workflow,
    /** The models that it loads for itself. */
    readonly members: readonly RegistryEntry<ModelVersion>[],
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

  acquire(name: string): Lease<Workflow> {
    return this.#entry(name).acquire()
  }

  get(name: string): Workflow {
    return this.#entry(name).servable
  }

  /** Sorted by name. */
  list(): Workflow[] {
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
