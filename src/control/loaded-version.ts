import { isDeepStrictEqual } from 'node:util'
import { withDefined } from '../base/core/collections.js'
import { explain, workersFailed } from '../base/core/errors.js'
import type { Logger } from '../base/core/logger.js'
import type { SettingsChange } from '../base/core/model-settings.js'
import type { ModelPlan, ModelVersion, Servable } from '../base/core/servable.js'
import type { RegistryEntry } from '../serving/registry.js'
import type { Workflow } from '../serving/workflows/workflow.js'
import type { Change, Named, StagedChange, VersionRecord } from '../storage/serving-record.js'
import type { LoadMarks } from '../storage/state-folder.js'
import { changeOf, settingsInForce, withChange } from './edits.js'
import type { ServingRecords } from './serving-records.js'

/** A model or a workflow that has been checked, and holds no worker yet. Call one of the two, once. */
export interface Prepared {
  readonly name: string
  readonly version: string
  /** A workflow has none. */
  readonly plan?: ModelPlan
  /** `models` are by node. */
  create(): { readonly entry: RegistryEntry; readonly models: ReadonlyMap<string, ModelVersion> }
  discard(): Promise<void>
}

export interface LoadContext {
  readonly records: ServingRecords
  readonly marks: LoadMarks
  /** This server, among those that share the records. */
  readonly replica: string
  loggerFor(named: Named, version: string): Logger
}

interface Node {
  readonly model: ModelVersion
  /** What the config and the registration say. */
  readonly base: SettingsChange
  applied: SettingsChange
  /** The latest scale call. */
  call: { readonly id: string; readonly hasWorked: Promise<boolean> } | undefined
}

/** One version on this server: it starts its workers, and keeps their settings as its record says. */
export class LoadedVersion {
  readonly entry: RegistryEntry
  readonly #nodes = new Map<string, Node>()
  /** By call, until its caller asks. */
  readonly #outcomes = new Map<string, Promise<unknown>>()

  constructor(
    private readonly named: Named,
    private readonly id: string,
    prepared: Prepared,
    private readonly context: LoadContext,
  ) {
    const { entry, models } = prepared.create()
    this.entry = entry
    for (const [node, model] of models)
      this.#nodes.set(node, { model, base: baseOf(model), applied: {}, call: undefined })
  }

  get nodes(): string[] {
    return [...this.#nodes.keys()]
  }

  /** The changes go first, so that one whose workers do not start costs only itself. */
  start(record: VersionRecord): Promise<void> {
    const { named, entry } = this
    const { marks, records } = this.context
    for (const [node, { base }] of this.#nodes) {
      const change = changeOf(record, node)
      // Other replicas may still have the earlier config.
      if (!records.isShared && !isDeepStrictEqual(settingsInForce(change, base), change.settings))
        this.#save(node, (it) => ({ ...it, settings: settingsInForce(it, base), base })).catch(
          () => {},
        )
    }
    return marks.during(this.id, async () => {
      await this.follow(record)
      await entry.start().catch((error: unknown) => {
        throw named.kind === 'model' ? workersFailed(named.name, record.version, error) : error
      })
    })
  }

  /** A model that loads on demand has not yet shown that it can, so this gives it a worker. */
  async tryIdleNodes(): Promise<void> {
    for (const { model, applied } of this.#nodes.values()) {
      const { workers, minWorkers, maxWorkers } = model.status()
      if (workers.length > 0) continue
      try {
        await model.update({ ...applied, workers: { minWorkers: 1, maxWorkers: 1 } })
      } catch (error) {
        throw workersFailed(model.name, model.version, error)
      }
      await model.update({ ...applied, workers: { minWorkers, maxWorkers } })
    }
  }

  /** Settles once a staged call is in effect and on record, or has been undone. */
  async outcomeOf(call: string): Promise<void> {
    const outcome = this.#outcomes.get(call)
    this.#outcomes.delete(call)
    await outcome
  }

  /** Resolves with whether all is in effect. */
  async follow(record: VersionRecord): Promise<boolean> {
    const updates = [...this.#nodes].map(([name, node]) => {
      const change = changeOf(record, name)
      const staged = change.staged?.by === this.context.replica ? change.staged : undefined
      const call = staged?.id === node.call?.id ? undefined : staged
      const settings = withDefined(settingsInForce(change, node.base), staged?.settings ?? {})
      const before = node.applied
      if (call === undefined && isDeepStrictEqual(settings, before)) return undefined
      node.applied = settings
      const isScaled =
        call?.settings.workers || !isDeepStrictEqual(settings.workers, before.workers)
      const workers = isScaled ? (settings.workers ?? node.base.workers) : undefined
      const updated = this.#update(node.model, { ...settings, workers })
      if (call === undefined) {
        return updated.catch((error: unknown) => {
          if (node.applied === settings) node.applied = before
          throw error
        })
      }
      const outcome = this.#settle(name, node, call, updated)
      const whole = Promise.all([this.#outcomes.get(call.id), outcome])
      whole.catch(() => {})
      this.#outcomes.set(call.id, whole)
      const hasWorked = outcome.then(() => true).catch(() => false)
      node.call = { id: call.id, hasWorked }
      return hasWorked
    })
    return (await Promise.allSettled(updates)).every(({ status }) => status === 'fulfilled')
  }

  async #update(model: ModelVersion, change: SettingsChange): Promise<void> {
    const { name, version } = model
    const logger = this.context.loggerFor({ kind: 'model', name }, version)
    try {
      await this.context.marks.during(this.id, () => model.update(change))
    } catch (cause) {
      const error = workersFailed(name, version, cause)
      if (!this.entry.isDraining) logger.error(explain(error))
      throw error
    }
    if (this.entry.isWarm) logger.info(`Updated, ${describeServable(model)}.`)
  }

  async #settle(
    name: string,
    node: Node,
    call: StagedChange,
    updated: Promise<void>,
  ): Promise<void> {
    const unstaged = (it: Change): Change =>
      it.staged?.id === call.id ? { ...it, staged: undefined } : it
    await updated.catch(async (error: unknown) => {
      // What a shutdown cuts short is for the next start.
      if (!this.entry.isDraining) await this.#save(name, unstaged).catch(() => {})
      throw error
    })
    // A later call includes this one, and decides unless it fails.
    if (node.call?.id !== call.id && (await node.call?.hasWorked)) return
    const { base } = node
    await this.#save(name, (it) => ({
      ...unstaged(it),
      settings: withDefined(settingsInForce(it, base), call.settings),
      base,
    })).catch((error: unknown) => {
      // A server that runs alone would find it staged.
      if (this.context.records.isShared) throw error
    })
  }

  #save(node: string, edit: (change: Change) => Change): Promise<void> {
    return this.context.records.editWithRetry(this.named, (it) =>
      withChange(it, this.id, node, edit),
    )
  }
}

function baseOf({ settings }: ModelVersion): SettingsChange {
  const { workers, batchSize, maxBatchDelayMs, responseTimeoutSec } = settings
  const range = 'minWorkers' in workers ? { ...workers } : undefined
  return { workers: range, batchSize, maxBatchDelayMs, responseTimeoutSec }
}

/** How a model or a workflow is served, for the log. */
export function describeServable(served: Servable | Workflow): string {
  if ('files' in served)
    return `with the nodes ${served.files.spec.nodes.map(({ name }) => name).join(', ')}`
  const { workers, handler, batchSize, maxBatchDelayMs, joining, settings } = served.first.status()
  const serving = workers.filter(({ state }) => state !== 'stopping' && state !== 'stuck')
  const [first] = serving
  if (first === undefined) return 'with no workers'
  const count = (n: number, noun: string): string => `${n} ${noun}${n === 1 ? '' : 's'}`
  const batches =
    batchSize === 1 || joining?.joined === false
      ? 'no batching'
      : `batches of up to ${batchSize} within ${maxBatchDelayMs} ms`
  return `with the ${handler} handler, ${count(serving.length, settings.isolation === 'process' ? 'process worker' : 'worker')} of ${count(first.threads, 'thread')} on ${first.executionProvider}, and ${batches}`
}
