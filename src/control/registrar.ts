import { randomUUID } from 'node:crypto'
import type { Cancel } from '../base/core/clock.js'
import { withDefined } from '../base/core/collections.js'
import { explain, ServeError } from '../base/core/errors.js'
import type { SettingsChange } from '../base/core/model-settings.js'
import type { ModelPlan } from '../base/core/servable.js'
import { redactUrl } from '../base/formats/messages.js'
import { modelNotFound, notLoaded, type RegistryEntry } from '../serving/registry.js'
import type { Edit, Kind, Named, ServingRecord, VersionRecord } from '../storage/serving-record.js'
import {
  alreadyRegistered,
  findListed,
  withAsync,
  withChange,
  withLive,
  withoutVersions,
} from './edits.js'
import type { AnyLoadRequest } from './prepare.js'
import type { Load, Reconciler, ReconcilerContext } from './reconciler.js'
import { isTransient, stopping } from './serving-records.js'

export interface ControlContext extends ReconcilerContext {
  readonly reconciler: Reconciler
  readonly registrar: Registrar
}

export interface StageOptions {
  /** No request reaches it until it is live. */
  readonly isHidden?: boolean
  /** It may take the place of a version with its number, and is hidden until then. */
  readonly mayReplace?: boolean | undefined
  readonly settings?: SettingsChange | undefined
  /** Throws if there is no room for it. */
  reserve?(name: string, plan: ModelPlan): Cancel
}

export interface RegisterOptions extends StageOptions {
  /** The client does not wait for the load. */
  readonly isAsync?: boolean
}

/** A version that is on record as staged. Either `commit` or `drop` follows. */
export interface Staged extends Named {
  readonly id: string
  readonly version: string
  readonly entry: RegistryEntry
  readonly plan: ModelPlan | undefined
  readonly warm: Promise<void>
}

/** The edits that wait for a load: a version or a change is staged, and is live only once it has worked. */
export class Registrar {
  /** By id: the staged versions that are not lost, each with its way to being live if it has one. */
  readonly #pending = new Map<string, Promise<void> | undefined>()

  constructor(private readonly context: Omit<ControlContext, 'registrar'>) {}

  /** Resolves once it has its name. `live` has been logged, so the client need not wait for it. */
  async register(
    kind: Kind,
    request: AnyLoadRequest,
    options: RegisterOptions,
  ): Promise<Staged & { live: Promise<void> }> {
    const staged = await this.stage(kind, request, options)
    // Only now, since a restart must not go on with a call that was rejected.
    if (options.isAsync)
      await this.context.records
        .edit(staged, (record) => withAsync(record, staged.id))
        .catch(async (error: unknown) => {
          await this.drop(staged)
          throw error
        })
    return { ...staged, live: this.#commitWhenWarm(staged, staged.warm, options) }
  }

  /** Goes on with a registration that got its 202 before the server ended. */
  resume(named: Named, version: VersionRecord): void {
    const load = this.context.reconciler.load(named, version)
    void this.#commitWhenWarm({ ...named, ...version }, untilWarm(load), { isAsync: true })
  }

  async stage(kind: Kind, request: AnyLoadRequest, options: StageOptions): Promise<Staged> {
    const { records, reconciler, preparer, marks, replica } = this.context
    const { isHidden, mayReplace, settings } = options
    const id = randomUUID()
    let named: Named = { kind, name: '' }
    let added: VersionRecord | undefined
    const onOpened: AnyLoadRequest['onOpened'] = (name, version, storedAs) => {
      named = { kind, name }
      const { url, handler, registration, startsWorkers, saved, deployed } = request
      const changes = settings ? [{ node: '', settings }] : []
      return records.edit(named, (record) => {
        // It may be an earlier version's download, named as a file of the store.
        const earlier = record.versions.find(
          (it) => it.state !== 'removed' && it.source.storedAs === url,
        )?.source
        // With the archive at hand, its URL's credentials need not be on disk.
        const place = {
          url: earlier?.url ?? (storedAs ? redactUrl(url) : url),
          storedAs: earlier?.storedAs ?? storedAs,
        }
        const source = { ...place, handler, registration, startsWorkers, saved, deployed }
        const conflicts = this.#conflicts(record, version, mayReplace)
        const staging = { by: replica, isListed: !isHidden && conflicts.length === 0 }
        added = { id, version, origin: 'api', state: 'staged', source, changes, staging }
        this.#pending.set(id, undefined)
        return { ...record, versions: [...record.versions, added] }
      })
    }
    try {
      const prepared = await marks.during(id, () =>
        preparer.prepare(kind, { ...request, onOpened }),
      )
      const { name, version, plan } = prepared
      let release: Cancel | undefined
      try {
        release = plan && options.reserve?.(name, plan)
      } catch (error) {
        await prepared.discard()
        throw error
      }
      const load = reconciler.load(named, added as VersionRecord, prepared)
      const warm = untilWarm(load).finally(release)
      warm.catch(() => {})
      await load.prepared
      if (load.loaded === undefined) throw stopping()
      return { ...named, id, version, plan, entry: load.loaded.entry, warm }
    } catch (error) {
      await this.drop({ ...named, id })
      throw error
    }
  }

  /** Makes warm versions of one name live, in one edit with `more`. */
  async commit(named: Named, ids: readonly string[], more: Edit = (it) => it): Promise<void> {
    await this.context.records.edit(named, (record) => more(withLive(record, ids)))
    for (const id of ids) this.#pending.delete(id)
  }

  /** Resolves once nothing of a staged version is left. It does nothing to one that is live. */
  async drop(staged: Named & { readonly id: string }, waitsForRuns = true): Promise<void> {
    const { reconciler } = this.context
    if (!this.#pending.delete(staged.id)) return
    const unloaded = reconciler.unload(staged, staged.id, waitsForRuns)
    reconciler.reconcile(staged)
    await unloaded
  }

  /** Settles once a registration is live, or has been dropped. */
  pending(id: string): Promise<void> | undefined {
    return this.#pending.get(id)
  }

  /** Throws for a workflow's node, which has no record of its own. */
  requireOwn({ kind, name }: Named): void {
    const owner = kind === 'model' ? this.context.registry.ownerOf(name) : undefined
    if (owner === undefined) return
    const detail = 'Unregister or replace the workflow instead.'
    throw new ServeError('CONFLICT', `Model ${name} is a node of workflow ${owner}`, detail)
  }

  /** Throws if `version` could not be registered now. */
  requireFree(named: Named, version: string): void {
    this.#conflicts(this.context.records.get(named), version, false)
  }

  /** Waits for the version's first load, so that no traffic goes to one that may fail. */
  async requireWarm(named: Named, version: string): Promise<void> {
    const { records, reconciler } = this.context
    await records.refresh()
    const loads = records.get(named).versions.filter((it) => it.version === version)
    await Promise.allSettled(
      loads.map(({ id }) => this.#pending.get(id) ?? reconciler.find(named, id)?.firstAttempt),
    )
    const routes = this.context.registry.routesOf(named.name)
    if (routes === undefined) throw modelNotFound(named.name)
    if (routes.versions.get(version)?.isWarm) return
    throw new ServeError(
      'VERSION_NOT_FOUND',
      `Model version ${version} does not exist for model ${named.name}`,
    )
  }

  /** Resolves once the call is on record. `applied` has been logged. Without `nodes`, it is for all. */
  async change(
    named: Named,
    version: string | undefined,
    settings: SettingsChange,
    nodes?: readonly string[],
  ): Promise<{ applied: Promise<void> }> {
    const { records, reconciler, replica: by } = this.context
    const call = randomUUID()
    // Another replica may have registered it just now.
    await records.refresh()
    let load = reconciler.find(named, findListed(records.get(named), version).id)
    await load?.prepared
    await records.edit(named, (record) => {
      const { id } = findListed(record, version)
      load = reconciler.find(named, id)
      if (load?.loaded === undefined) throw notLoaded(named.name)
      return (nodes ?? load.loaded.nodes).reduce(
        (changed, node) =>
          withChange(changed, id, node, (it) => {
            const earlier = it.staged?.by === by ? it.staged.settings : {}
            return { ...it, staged: { id: call, by, settings: withDefined(earlier, settings) } }
          }),
        record,
      )
    })
    const applied = Promise.resolve(load?.loaded?.outcomeOf(call))
    applied.catch(() => {})
    return { applied }
  }

  /** Resolves once it is on record. `pick` names the versions, or throws. */
  async unregister(
    named: Named,
    pick: (record: ServingRecord) => string[],
  ): Promise<{ gone: Promise<unknown> }> {
    const { records, reconciler } = this.context
    let gone: VersionRecord[] = []
    this.requireOwn(named)
    await records.edit(named, (record) => {
      const edited = withoutVersions(record, pick(record))
      gone = edited.versions.filter((it) => !record.versions.includes(it))
      return edited
    })
    return { gone: Promise.all(gone.map(({ id }) => reconciler.unload(named, id))) }
  }

  #commitWhenWarm(
    staged: Named & { readonly id: string; readonly version: string },
    warm: Promise<void>,
    { isAsync, mayReplace }: RegisterOptions,
  ): Promise<void> {
    const { records, loggerFor, signal } = this.context
    const { id, version } = staged
    const commit: Edit = (record) => {
      // Another replica may have been quicker.
      if (record.versions.some((it) => it.id === id && it.state === 'staged'))
        this.#conflicts(record, version, mayReplace, id)
      return withLive(record, [id])
    }
    const live = warm
      .then(() => (isAsync ? records.editWithRetry(staged, commit) : records.edit(staged, commit)))
      .then(
        () => void this.#pending.delete(id),
        async (error: unknown) => {
          if (isAsync && isTransient(error)) return void this.#pending.delete(id)
          if (!signal.aborted) loggerFor(staged, version).error(explain(error))
          await this.drop(staged)
          throw error
        },
      )
    live.catch(() => {})
    this.#pending.set(id, live)
    return live
  }

  /** Those that have this number. Throws unless another may come. One that does not load is no obstacle. */
  #conflicts(
    record: ServingRecord,
    version: string,
    mayReplace: boolean | undefined,
    own?: string,
  ): VersionRecord[] {
    const { reconciler } = this.context
    this.requireOwn(record)
    const same = record.versions.filter((it) => it.version === version && it.id !== own)
    const loading = same.find(({ id, state }) => state === 'staged' && this.#pending.has(id))
    const live = same.filter(({ state }) => state === 'live')
    if (loading !== undefined && (record.kind === 'workflow' || !mayReplace)) {
      const isPlain = loading.staging?.isListed && !mayReplace
      throw alreadyRegistered(record, version, isPlain ? undefined : 'It is still loading.')
    }
    const isBroken = ({ id }: VersionRecord): boolean => {
      const load = reconciler.find(record, id)
      return load !== undefined && load.failures > 0 && !load.loaded?.entry.isWarm
    }
    if (!mayReplace && !live.every(isBroken)) throw alreadyRegistered(record, version)
    return loading ? [loading, ...live] : live
  }
}

async function untilWarm({ firstAttempt }: Load): Promise<void> {
  const error = await firstAttempt
  if (error !== undefined) throw error
}
