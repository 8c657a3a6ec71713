import { basename } from 'node:path'
import { type Clock, pause, unlessAborted } from '../base/core/clock.js'
import { explain } from '../base/core/errors.js'
import type { Target } from '../base/core/inference.js'
import { Mutex } from '../base/core/mutex.js'
import type { Lease, ModelVersion } from '../base/core/servable.js'
import type {
  Registry,
  RegistryEntry,
  Routes,
  WorkflowEntry,
  WorkflowRegistry,
} from '../serving/registry.js'
import {
  type Kind,
  keyOf,
  liveVersions,
  type Named,
  type ServingRecord,
  titleOf,
  type VersionRecord,
} from '../storage/serving-record.js'
import { withRemoved } from './edits.js'
import {
  describeServable,
  type LoadContext,
  LoadedVersion,
  type Prepared,
} from './loaded-version.js'
import type { Preparer } from './prepare.js'
import { routesFor } from './routes.js'

/** What all that load or manage versions work with. */
export interface ReconcilerContext extends LoadContext {
  readonly registry: Registry
  readonly workflowRegistry: WorkflowRegistry
  readonly clock: Clock
  /** Aborts when the server begins to stop. */
  readonly signal: AbortSignal
  readonly preparer: Preparer
  removeDownload(kind: Kind, storedAs: string): Promise<void>
}

/** One version that this server is loading, has loaded, or has failed to. */
export interface Load {
  readonly named: Named
  readonly version: VersionRecord
  /** Undefined until it is prepared, and after a failure. */
  loaded?: LoadedVersion | undefined
  /** Never rejects. */
  prepared?: Promise<void>
  /** The first attempt. It resolves with the error, if that fails. */
  firstAttempt?: Promise<unknown>
  failures: number
  /** Ends its downloads. */
  readonly fetching: AbortController
  /** It is not unloaded before this resolves. */
  keptUntil?: Promise<void>
  gone?: Promise<void>
  /** Its reloads in progress, and what they have replaced until that is unloaded. None rejects. */
  readonly reloads: Set<Promise<unknown>>
}

const retryMs = { first: 1000, max: 60_000, ofChange: 10_000 }

/** Makes this server run what the records say. Nothing else loads, routes or unloads. */
export class Reconciler {
  /** These three are by the record's key. */
  readonly #loads = new Map<string, Load[]>()
  readonly #routes = new Map<string, Routes>()
  readonly #retries = new Set<string>()
  /** Or two versions that share a download would each leave it to the other. */
  readonly #removals = new Mutex()

  constructor(private readonly context: ReconcilerContext) {}

  find(named: Named, id: string): Load | undefined {
    return this.#loadsOf(named).find(({ version }) => version.id === id)
  }

  all(kind: Kind): Load[] {
    return [...this.#loads.values()].flat().filter(({ named }) => named.kind === kind)
  }

  /** Compares one record with what runs, and sets going what is missing. Safe to call at any time. */
  reconcile(named: Named): void {
    if (this.context.signal.aborted) return
    const record = this.context.records.get(named)
    const live = liveVersions(record)
    for (const version of live) if (!this.find(named, version.id)) this.load(named, version)
    const routed: RegistryEntry[] = [...(this.#route(record)?.versions.values() ?? [])]
    for (const { version, loaded, gone } of this.#loadsOf(named)) {
      const { id } = version
      const wanted = record.versions.find(
        (it) => it.id === id && (it.state === 'staged' || live.includes(it)),
      )
      if (wanted !== undefined && gone === undefined)
        void loaded?.follow(wanted).then((isDone) => isDone || this.#retryLater(named))
      else if (loaded === undefined || !routed.includes(loaded.entry)) void this.unload(named, id)
    }
  }

  /** `reconcile` does this for each live version. Others, and those that are `prepared`, are handed in. */
  load({ kind, name }: Named, version: VersionRecord, prepared?: Prepared): Load {
    const load: Load = {
      named: { kind, name },
      version,
      failures: 0,
      fetching: new AbortController(),
      reloads: new Set(),
    }
    this.#loads.set(keyOf(load.named), [...this.#loadsOf(load.named), load])
    load.firstAttempt = this.#attempt(load, prepared)
    return load
  }

  /**
   * Loads a version's files again, and routes to the result once that is warm. The earlier one finishes
   * what it has accepted. No record changes, and if this fails or `cancel` aborts it, nothing does.
   */
  reload(load: Load, cancel: AbortSignal): Promise<LoadedVersion> {
    const signal = AbortSignal.any([this.context.signal, load.fetching.signal, cancel])
    return track(load, this.#reload(load, signal))
  }

  /** Resolves once its accepted work is done, and it has left its record unless it is live there. */
  unload(named: Named, id: string, waitsForRuns = true): Promise<void> {
    const load = this.find(named, id)
    if (load === undefined) return this.#removals.run(() => this.#forget(named, id))
    if (load.keptUntil === undefined) load.fetching.abort()
    load.gone ??= (async () => {
      await Promise.all([load.prepared, load.keptUntil])
      await Promise.all([load.loaded?.entry.drain(waitsForRuns), ...load.reloads])
      await this.#removals.run(() => this.#forget(named, id, load.version))
      const others = this.#loadsOf(named).filter((it) => it !== load)
      if (others.length > 0) this.#loads.set(keyOf(named), others)
      else this.#loads.delete(keyOf(named))
      this.reconcile(named)
    })()
    return load.gone
  }

  /** A job that was accepted before its target was unregistered still runs on it. */
  findForJob(target: Target): Lease | undefined {
    const { kind, name, version } = target
    const routes =
      kind === 'model' ? this.context.registry.routesOf(name) : this.#routes.get(keyOf(target))
    const current = routes?.versions.get(version ?? routes.defaultVersion)
    const draining = this.#loadsOf(target).filter(
      (it) =>
        it.gone &&
        it.loaded?.entry.isClosing === false &&
        it.version.version === (version ?? it.version.version),
    )
    const wasDefault = ({ version: { id } }: Load): boolean =>
      this.context.records.get(target).versions.some((it) => it.id === id && it.wasDefault)
    const earlier =
      kind === 'model' && version === undefined ? draining.find(wasDefault) : undefined
    return (earlier?.loaded?.entry ?? current ?? draining[0]?.loaded?.entry)?.acquire()
  }

  /** Workflows go first, since their runs hold the models. */
  async close(): Promise<void> {
    for (const kind of ['workflow', 'model'] as const)
      await Promise.all(this.all(kind).map(({ named, version }) => this.unload(named, version.id)))
  }

  #loadsOf(named: Named): Load[] {
    return this.#loads.get(keyOf(named)) ?? []
  }

  /** Resolves with the error, if it fails. A live version is tried until it loads. */
  async #attempt(load: Load, given?: Prepared): Promise<unknown> {
    const { named, version } = load
    const { records, loggerFor, signal, clock } = this.context
    const logger = loggerFor(named, version.version)
    const preparing = this.#prepare(load, given)
    load.prepared = preparing.catch(() => {})
    try {
      await preparing
      const { loaded } = load
      if (loaded === undefined) return undefined
      const started = loaded.start(
        records.get(named).versions.find(({ id }) => id === version.id) ?? version,
      )
      this.reconcile(named)
      await started
      logger.info(`Registered, ${describeServable(loaded.entry.servable)}.`)
      this.reconcile(named)
      return undefined
    } catch (error) {
      const { loaded } = load
      load.loaded = undefined
      load.failures += 1
      this.reconcile(named)
      await loaded?.entry.drain()
      if (version.state !== 'live' || version.origin === 'config' || load.gone || signal.aborted)
        return error
      logger[load.failures === 1 ? 'warn' : 'debug'](
        `Did not restore ${titleOf(named, version.version)} yet: ${explain(error)} It is tried again.`,
      )
      pause(clock, Math.min(retryMs.max, retryMs.first * 2 ** (load.failures - 1)), signal).then(
        () => load.gone ?? this.#attempt(load),
        () => {},
      )
      return error
    }
  }

  async #prepare(load: Load, given: Prepared | undefined): Promise<void> {
    const { named, version } = load
    const { marks, loggerFor, preparer } = this.context
    const signal = AbortSignal.any([this.context.signal, load.fetching.signal])
    const isSuspect = marks.isSuspect(version.id)
    if (isSuspect && load.failures === 0) {
      const warning =
        'The server ended while it loaded this, so its workers are processes until the next start.'
      loggerFor(named, version.version).warn(warning)
      await given?.discard()
    }
    const prepared =
      given && !isSuspect ? given : await preparer.prepareAgain(named, version, isSuspect, signal)
    if (signal.aborted) return prepared.discard()
    load.loaded = new LoadedVersion(named, version.id, prepared, this.context)
  }

  async #reload(load: Load, signal: AbortSignal): Promise<LoadedVersion> {
    const { named, version } = load
    const { preparer, records, marks } = this.context
    signal.throwIfAborted()
    const prepared = await preparer.prepareAgain(
      named,
      version,
      marks.isSuspect(version.id),
      signal,
    )
    const next = new LoadedVersion(named, version.id, prepared, this.context)
    try {
      signal.throwIfAborted()
      const record = records.get(named).versions.find(({ id }) => id === version.id) ?? version
      const warm = next.start(record).then(() => next.tryIdleNodes())
      await unlessAborted(warm, signal)
      signal.throwIfAborted()
    } catch (error) {
      await next.entry.drain()
      throw error
    }
    const earlier = load.loaded
    load.loaded = next
    this.reconcile(named)
    if (earlier !== undefined) void track(load, earlier.entry.drain())
    return next
  }

  #retryLater(named: Named): void {
    if (this.#retries.has(keyOf(named))) return
    this.#retries.add(keyOf(named))
    pause(this.context.clock, retryMs.ofChange, this.context.signal).then(
      () => this.#retries.delete(keyOf(named)) && this.reconcile(named),
      () => {},
    )
  }

  #route(record: ServingRecord): Routes | undefined {
    const { registry, workflowRegistry } = this.context
    const { kind, name } = record
    const entryOf = (id: string): RegistryEntry<ModelVersion> | undefined => {
      const load = this.find(record, id)
      const entry = load?.gone
        ? undefined
        : (load?.loaded?.entry as RegistryEntry<ModelVersion> | undefined)
      // Requests do not wait for what has failed before.
      return entry?.isWarm || !load?.failures ? entry : undefined
    }
    const routes = routesFor(record, entryOf, this.#routes.get(keyOf(record)))
    if (routes === undefined) this.#routes.delete(keyOf(record))
    else this.#routes.set(keyOf(record), routes)
    const [only]: Iterable<RegistryEntry> = routes?.versions.values() ?? []
    if (kind === 'workflow')
      workflowRegistry.set(name, only as WorkflowEntry | undefined, routes !== undefined)
    else if (registry.ownerOf(name) === undefined) registry.set(name, routes)
    return routes
  }

  /** The download goes first, so that a crash leaves none that no record knows. */
  async #forget(named: Named, id: string, loaded?: VersionRecord): Promise<void> {
    const { records, marks, signal, removeDownload, loggerFor } = this.context
    // If another replica has removed it, this one may still have a download in a store of its own.
    const gone = records.get(named).versions.find((it) => it.id === id)
    if (signal.aborted || gone?.state === 'live') return
    // A call may have taken it off the record while its download was being stored.
    const storedAs = (gone ?? (records.isShared ? undefined : loaded))?.source.storedAs
    if (storedAs !== undefined) await records.refresh().catch(() => {})
    const usesIt = ({ id: other, state, source }: VersionRecord): boolean =>
      other !== id && state !== 'removed' && (source.storedAs ?? basename(source.url)) === storedAs
    if (storedAs !== undefined && !records.all(named.kind).some((it) => it.versions.some(usesIt)))
      await removeDownload(named.kind, storedAs)
    marks.clear(id)
    if (gone === undefined) return
    await records.editWithRetry(named, (record) => withRemoved(record, id)).catch(() => {})
    const isReplaced = liveVersions(records.get(named)).some((it) => it.version === gone.version)
    if (!gone.staging && !isReplaced) loggerFor(named, gone.version).info('Unregistered.')
  }
}

function track<Result>({ reloads }: Load, work: Promise<Result>): Promise<Result> {
  const settled: Promise<unknown> = work.catch(() => {}).then(() => reloads.delete(settled))
  reloads.add(settled)
  return work
}
