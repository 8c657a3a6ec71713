import { ServeError } from '../../base/core/errors.js'
import type { Lease, ModelVersion } from '../../base/core/servable.js'
import type { Traffic } from '../../storage/serving-record.js'
import type { Entry } from './entry.js'

/** Where the requests for one model go. */
export interface Routes extends Pick<Traffic, 'weights' | 'stickyHeader'> {
  /** Those that are registered. Some may not have loaded. */
  readonly listed: readonly string[]
  /** Those that can take requests. */
  readonly versions: ReadonlyMap<string, Entry<ModelVersion>>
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
    return this.#entry(name, version).lend()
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

  #entry(name: string, asked: string | undefined): Entry<ModelVersion> {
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
