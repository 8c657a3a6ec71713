import { errorFrom, ServeError, serverStopping, workersFailed } from '../core/errors.js'
import type { Candidate, CloseReason, Lease, Servable } from '../core/servable.js'
import type { ModelGroup } from '../core/workflow.js'
import { Entry, Unloadings } from './entry.js'

type Version = Entry<Servable>

interface Family {
  readonly versions: Map<string, Version>
  defaultVersion: string
  /** The workflow that loaded it, and alone can remove it. */
  readonly owner?: string
}

/** A version that is loaded, but that only its holder can reach. */
export interface HeldVersion {
  readonly lease: Lease<Servable>
  /** Resolves when its workers are warm. Whether or not it rejects, call one of the two below. */
  readonly loaded: Promise<void>
  /** Makes it a version like any other. */
  publish(): void
  unload(): Promise<void>
}

/** Owns names and versions. A version can be leased from its registration until its removal. */
export class Registry {
  readonly #families = new Map<string, Family>()
  /** Replacements that are still loading, and held versions. */
  readonly #staged = new Set<Version>()
  readonly #unloadings = new Unloadings()
  #isClosed = false

  /**
   * Takes the name at once, or throws. The promise resolves when the workers are warm, or rejects
   * once nothing of the version is left. Requests that arrive meanwhile wait in its queue.
   */
  add(candidate: Candidate, onFailure: CloseReason): Promise<void> {
    const { name, version } = candidate
    this.requireFree(name, version)
    const entry = new Entry(candidate.create())
    this.#enter(entry)
    return entry.loaded.catch(async (error: unknown) => {
      this.#forget(entry)
      // Its queued requests hold leases that only closing will end.
      await this.#unloadings.track(entry.servable.close(onFailure))
      throw workersFailed(name, version, error)
    })
  }

  /** Reserves the version at once, or throws and leaves the candidate with the caller. */
  hold(candidate: Candidate): HeldVersion {
    const { name, version } = candidate
    this.requireFree(name, version)
    const entry = new Entry(candidate.create())
    this.#staged.add(entry)
    return {
      lease: entry,
      loaded: entry.loaded.catch((error: unknown) => {
        throw workersFailed(name, version, error)
      }),
      publish: () => {
        this.#requireOpen()
        this.#requireUnowned(name)
        if (this.#staged.delete(entry)) this.#enter(entry)
      },
      unload: async () => {
        if (!this.#staged.has(entry)) return
        await this.#unloadings.track(entry.retire('withdrawn'))
        this.#staged.delete(entry)
      },
    }
  }

  requireFree(name: string, version: string): void {
    this.#requireOpen()
    this.#requireUnowned(name)
    const isStaged = [...this.#staged].some(
      ({ servable: it }) => it.name === name && it.version === version,
    )
    if (!isStaged && !this.has(name, version)) return
    throw new ServeError(
      'CONFLICT',
      `Model version ${version} is already registered for model ${name}`,
      isStaged ? 'It is being deployed or reloaded.' : undefined,
    )
  }

  /**
   * Takes over the candidates, which share a name. Once all are warm, they take the place of every
   * version of that name, the first as the default. If one fails, the name stays as it was.
   */
  async replace(candidates: readonly [Candidate, ...Candidate[]]): Promise<void> {
    const [{ name, version }] = candidates
    await this.#whenWarm(candidates, (entries) => {
      void this.#retire(this.#families.get(name)?.versions.values() ?? [])
      const versions = new Map(entries.map((entry) => [entry.servable.version, entry]))
      this.#families.set(name, { versions, defaultVersion: version })
    })
  }

  /** The same for one version alone. */
  swap(candidate: Candidate): Promise<void> {
    return this.#whenWarm([candidate], (entries) => {
      for (const entry of entries) this.#enter(entry)
    })
  }

  /** Starts loading a workflow's own models, or throws if their names are someone else's. */
  stage(owner: string, candidates: readonly Candidate[]): ModelGroup {
    const requireNames = (): void => {
      this.#requireOpen()
      const taken = candidates.find(
        ({ name }) => this.#families.has(name) && this.ownerOf(name) !== owner,
      )
      if (taken === undefined) return
      throw new ServeError(
        'CONFLICT',
        `Model ${taken.name} is already registered`,
        `Workflow ${owner} needs that name for a node.`,
      )
    }
    requireNames()
    const members = candidates.map((candidate) => new Entry(candidate.create()))
    return {
      members,
      publish: () => {
        requireNames()
        this.disown(owner)
        for (const entry of members) {
          const { name, version } = entry.servable
          this.#families.set(name, {
            versions: new Map([[version, entry]]),
            defaultVersion: version,
            owner,
          })
        }
      },
      retire: async (reason) => {
        for (const entry of members) this.#forget(entry)
        await Promise.all(members.map((entry) => entry.retire(reason)))
      },
    }
  }

  /** Frees the names of a workflow's models. They stay loaded until their group retires. */
  disown(owner: string): void {
    for (const [name, family] of this.#families)
      if (family.owner === owner) this.#families.delete(name)
  }

  ownerOf(name: string): string | undefined {
    return this.#families.get(name)?.owner
  }

  has(name: string, version: string | undefined): boolean {
    const family = this.#families.get(name)
    return family?.versions.has(version ?? family.defaultVersion) ?? false
  }

  /** Whether it is one of several versions. */
  hasOthers(name: string, version: string): boolean {
    const versions = this.#families.get(name)?.versions
    return versions !== undefined && versions.size > 1 && versions.has(version)
  }

  isWarm(name: string, version: string): boolean {
    return this.#families.get(name)?.versions.get(version)?.isWarm ?? false
  }

  acquire(name: string, version: string | undefined): Lease<Servable> {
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
  async requireWarm(name: string, version: string): Promise<void> {
    await this.#family(name)
      .versions.get(version)
      ?.loaded.catch(() => {})
    if (this.#family(name).versions.has(version)) return
    throw new ServeError(
      'VERSION_NOT_FOUND',
      `Model version ${version} does not exist for model ${name}`,
    )
  }

  async setDefault(name: string, version: string): Promise<void> {
    await this.requireWarm(name, version)
    if (this.has(name, version)) this.#family(name).defaultVersion = version
  }

  /** Frees the name at once. Resolves when every accepted request is answered and it is unloaded. */
  remove(
    name: string,
    version: string | undefined,
    reason: CloseReason = 'removed',
  ): Promise<void> {
    const entry = this.#entry(name, version)
    this.#requireUnowned(name)
    const { versions, defaultVersion } = this.#family(name)
    if (entry.servable.version === defaultVersion && versions.size > 1) {
      throw new ServeError(
        'DEFAULT_VERSION_IN_USE',
        `Cannot remove default version for model ${name}`,
        'Make another version the default first, with PUT /models/NAME/VERSION/set-default.',
      )
    }
    this.#forget(entry)
    return this.#unloadings.track(entry.retire(reason))
  }

  /** Stops every model from waiting for fuller batches. */
  flush(): void {
    for (const entry of this.#entries()) entry.servable.flush()
  }

  async close(): Promise<void> {
    this.#isClosed = true
    for (const entry of [...this.#entries(), ...this.#staged])
      this.#unloadings.track(entry.retire('shutdown'))
    this.#families.clear()
    await this.#unloadings.settled()
  }

  async #whenWarm(
    candidates: readonly [Candidate, ...Candidate[]],
    use: (entries: Version[]) => void,
  ): Promise<void> {
    const [{ name, version }] = candidates
    const entries = candidates.map((candidate) => new Entry(candidate.create()))
    for (const entry of entries) this.#staged.add(entry)
    try {
      await Promise.all(entries.map(({ loaded }) => loaded)).catch((error: unknown) => {
        throw workersFailed(name, version, error)
      })
      this.#requireOpen()
      this.#requireUnowned(name)
    } catch (error) {
      await this.#retire(entries)
      throw error
    } finally {
      for (const entry of entries) this.#staged.delete(entry)
    }
    use(entries)
  }

  #retire(entries: Iterable<Version>): Promise<unknown> {
    return this.#unloadings.track(
      Promise.all([...entries].map((entry) => entry.retire('replaced'))),
    )
  }

  /** A version that has the same name and number is unloaded, once its requests are answered. */
  #enter(entry: Version): void {
    const { name, version } = entry.servable
    const family = this.#families.get(name) ?? { versions: new Map(), defaultVersion: version }
    const earlier = family.versions.get(version)
    if (earlier !== undefined) void this.#retire([earlier])
    family.versions.set(version, entry)
    this.#families.set(name, family)
  }

  #entries(): Version[] {
    return [...this.#families.values()].flatMap((family) => [...family.versions.values()])
  }

  #family(name: string): Family {
    const family = this.#families.get(name)
    if (family === undefined) throw new ServeError('MODEL_NOT_FOUND', `Model not found: ${name}`)
    return family
  }

  #entry(name: string, version: string | undefined): Version {
    const family = this.#family(name)
    const entry = family.versions.get(version ?? family.defaultVersion)
    if (entry !== undefined) return entry
    throw new ServeError(
      'VERSION_NOT_FOUND',
      `Model version: ${version} does not exist for model: ${name}`,
    )
  }

  #forget(entry: Version): void {
    const { name, version } = entry.servable
    const family = this.#families.get(name)
    if (family?.versions.get(version) !== entry) return
    family.versions.delete(version)
    const [oldest] = family.versions.keys()
    if (oldest === undefined) this.#families.delete(name)
    else if (family.defaultVersion === version) family.defaultVersion = oldest
  }

  #requireOpen(): void {
    if (this.#isClosed) throw errorFrom(serverStopping)
  }

  #requireUnowned(name: string): void {
    const owner = this.ownerOf(name)
    if (owner === undefined) return
    const detail = 'Unregister or replace the workflow instead.'
    throw new ServeError('CONFLICT', `Model ${name} is a node of workflow ${owner}`, detail)
  }
}
