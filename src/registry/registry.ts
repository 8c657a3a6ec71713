import { explain, ServeError } from '../core/errors.js'
import type { Candidate, CloseReason, Servable } from '../core/servable.js'

/** Keeps a version loaded until it is released, once. */
export interface Lease {
  readonly servable: Servable
  release(): void
}

/** One registered version. It is its own lease, so lending it allocates nothing. */
class Entry implements Lease {
  readonly loaded: Promise<void>
  #leases = 0
  #onIdle: (() => void) | undefined
  #gone: Promise<void> | undefined

  constructor(readonly servable: Servable) {
    this.loaded = servable.start()
  }

  lend(): Lease {
    this.#leases += 1
    return this
  }

  release(): void {
    this.#leases -= 1
    if (this.#leases === 0) this.#onIdle?.()
  }

  /** Waits for the leases to come back, and unloads. */
  retire(reason: CloseReason): Promise<void> {
    this.#gone ??= new Promise<void>((resolve) => {
      this.#onIdle = resolve
      if (this.#leases === 0) resolve()
      else this.servable.flush()
    }).then(() => this.servable.close(reason))
    return this.#gone
  }
}

interface Family {
  readonly versions: Map<string, Entry>
  defaultVersion: string
}

/** Owns names and versions. A version can be leased from its registration until its removal. */
export class Registry {
  readonly #families = new Map<string, Family>()
  readonly #retiring = new Set<Promise<void>>()
  #isClosed = false

  /**
   * Takes the name at once, or throws. The promise resolves when the workers are warm, or rejects
   * once nothing of the version is left. Requests that arrive meanwhile wait in its queue.
   */
  add(candidate: Candidate): Promise<void> {
    const { name, version } = candidate
    if (this.#isClosed) throw new ServeError('UNAVAILABLE', 'The server is shutting down.')
    const family = this.#families.get(name) ?? { versions: new Map(), defaultVersion: version }
    if (family.versions.has(version)) {
      throw new ServeError(
        'CONFLICT',
        `Model version ${version} is already registered for model ${name}`,
      )
    }
    const entry = new Entry(candidate.create())
    family.versions.set(version, entry)
    this.#families.set(name, family)
    return entry.loaded.catch(async (error: unknown) => {
      this.#forget(entry)
      // Its queued requests hold leases that only closing will end.
      await this.#track(entry.servable.close('removed'))
      throw workersFailed(name, version, error)
    })
  }

  acquire(name: string, version: string | undefined): Lease {
    return this.#entry(name, version).lend()
  }

  /** Without a version, the default one. */
  get(name: string, version: string | undefined): Servable {
    return this.#entry(name, version).servable
  }

  versionsOf(name: string): Servable[] {
    return [...this.#family(name).versions.values()].map((entry) => entry.servable)
  }

  /** The default version of each model, sorted by name. */
  defaults(): Servable[] {
    return [...this.#families.keys()].sort().map((name) => this.get(name, undefined))
  }

  /** Waits for the version to be warm, so that no traffic goes to one that may fail to load. */
  async setDefault(name: string, version: string): Promise<void> {
    await this.#family(name)
      .versions.get(version)
      ?.loaded.catch(() => {})
    const family = this.#family(name)
    if (!family.versions.has(version)) {
      throw new ServeError(
        'VERSION_NOT_FOUND',
        `Model version ${version} does not exist for model ${name}`,
      )
    }
    family.defaultVersion = version
  }

  /** Frees the name at once. Resolves when every accepted request is answered and it is unloaded. */
  remove(name: string, version: string | undefined): Promise<void> {
    const entry = this.#entry(name, version)
    const { versions, defaultVersion } = this.#family(name)
    if (entry.servable.version === defaultVersion && versions.size > 1) {
      throw new ServeError(
        'DEFAULT_VERSION_IN_USE',
        `Cannot remove default version for model ${name}`,
        'Make another version the default first, with PUT /models/NAME/VERSION/set-default.',
      )
    }
    this.#forget(entry)
    return this.#track(entry.retire('removed'))
  }

  /** Stops every model from waiting for fuller batches. */
  flush(): void {
    for (const entry of this.#entries()) entry.servable.flush()
  }

  async close(): Promise<void> {
    this.#isClosed = true
    for (const entry of this.#entries()) this.#track(entry.retire('shutdown'))
    this.#families.clear()
    await Promise.allSettled(this.#retiring)
  }

  #entries(): Entry[] {
    return [...this.#families.values()].flatMap((family) => [...family.versions.values()])
  }

  #family(name: string): Family {
    const family = this.#families.get(name)
    if (family === undefined) throw new ServeError('MODEL_NOT_FOUND', `Model not found: ${name}`)
    return family
  }

  #entry(name: string, version: string | undefined): Entry {
    const family = this.#family(name)
    const entry = family.versions.get(version ?? family.defaultVersion)
    if (entry !== undefined) return entry
    throw new ServeError(
      'VERSION_NOT_FOUND',
      `Model version: ${version} does not exist for model: ${name}`,
    )
  }

  #forget(entry: Entry): void {
    const { name, version } = entry.servable
    const family = this.#families.get(name)
    if (family?.versions.get(version) !== entry) return
    family.versions.delete(version)
    const [oldest] = family.versions.keys()
    if (oldest === undefined) this.#families.delete(name)
    else if (family.defaultVersion === version) family.defaultVersion = oldest
  }

  #track(unloading: Promise<void>): Promise<void> {
    const forget = (): boolean => this.#retiring.delete(unloading)
    this.#retiring.add(unloading)
    unloading.then(forget, forget)
    return unloading
  }
}

export function workersFailed(
  name: string,
  version: string | undefined,
  cause: unknown,
): ServeError {
  const message = `Failed to start workers for model ${name} version: ${version ?? null}`
  return new ServeError('LOAD_FAILED', message, explain(cause))
}
