import { type Cancel, type Clock, within } from '../core/clock.js'
import { explain, ServeError, workersFailed } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { SettingsChange } from '../core/model-settings.js'
import type { Candidate, CloseReason, ModelStatus, Servable } from '../core/servable.js'
import type { Registry } from '../registry/registry.js'
import type { WorkflowRegistry } from '../registry/workflow-registry.js'
import type { ModelRecord } from '../state/snapshot-file.js'
import type { TrafficBook } from '../traffic/traffic-book.js'
import { customizedMetadata } from './customized-metadata.js'
import type { ModelIntake, ModelOrder } from './model-intake.js'
import { cleanupTimedOut, requireModelApi, requireUnshared } from './refusals.js'
import type { Registrations } from './registrations.js'
import { summarise } from './summary.js'

export interface ManagementOptions {
  readonly registry: Registry
  readonly workflows: WorkflowRegistry
  readonly registrations: Registrations
  readonly book: TrafficBook
  readonly intake: ModelIntake
  readonly clock: Clock
  readonly isModelApiEnabled: boolean
  readonly unregisterTimeoutMs: number
  loggerFor(name: string, version: string): Logger
}

/** A model that has its name. `ready` has been logged, so a caller need not wait for it. */
export interface Admission {
  readonly status: () => ModelStatus
  readonly ready: Promise<void>
}

/** Each management operation, once for every protocol. */
export class ManagementService {
  readonly #options: ManagementOptions
  readonly #registry: Registry

  constructor(options: ManagementOptions) {
    this.#options = options
    this.#registry = options.registry
  }

  requireModelApi(): void {
    requireModelApi(this.#options.isModelApiEnabled)
  }

  async register(order: ModelOrder): Promise<Admission> {
    this.requireModelApi()
    const { intake, registrations } = this.#options
    await registrations.requireRoom()
    const candidate = await intake(order)
    const { status, ready: loaded } = await this.admitOrDiscard(candidate, 'removed')
    const { name, version, storedAs } = status()
    const { url, handler, registration = {} } = order
    const record = {
      name,
      version,
      url,
      storedAs,
      handler,
      registration,
      change: {},
    }
    const saved = registrations.add(record)
    const ready = loaded.catch(async (error: unknown) => {
      this.#logFailure(candidate, error)
      await registrations.drop(record).catch(() => {})
      throw error
    })
    ready.catch(() => {})
    await saved
    return { status, ready }
  }

  /** What a snapshot names stays in the store even if it fails, for the next start to try again. */
  async restore({ change, defaultOver, ...order }: ModelRecord): Promise<Admission> {
    const candidate = await this.#options.intake(order)
    const { name, version } = candidate
    if (version !== order.version) {
      await candidate.discard('shutdown')
      throw new ServeError(
        'INVALID_MODEL',
        `Its archive now holds version ${version}. Register it again.`,
      )
    }
    const { status, ready } = await this.admitOrDiscard(candidate, 'shutdown')
    const updated = this.#registry.get(name, version).update(change)
    // A version that is new on the command line outranks an earlier choice.
    const isDefault =
      defaultOver && this.#namedAtStart(name).every((it) => defaultOver.includes(it))
    const chosen = isDefault && this.#registry.setDefault(name, version)
    return { status, ready: Promise.all([ready, updated, chosen]).then(() => {}) }
  }

  /** Throws, and leaves the candidate with the caller, if its name and version are taken. */
  admit(candidate: Candidate, onFailure: CloseReason = 'removed'): Admission {
    const { name, version } = candidate
    const loaded = this.#registry.add(candidate, onFailure)
    const servable = this.#registry.get(name, version)
    const ready = loaded.then(() => {
      this.#options.loggerFor(name, version).info(`Registered, ${summarise(servable.status())}.`)
    })
    return { status: () => servable.status(), ready }
  }

  /** As in TorchServe, without the function nodes of workflows. */
  list(): ModelStatus[] {
    const statuses = this.#registry.defaults().map((servable) => servable.status())
    return statuses.filter(({ functionName }) => functionName === undefined)
  }

  /** `all` gives every version, and no version gives the default. */
  describe(name: string, version: string | undefined): ModelStatus[] {
    const servables =
      version === 'all' ? this.#registry.versionsOf(name) : [this.#registry.get(name, version)]
    return servables.map((servable) => servable.status())
  }

  /** What a model's handler says of itself. `onLeave` is given the function that gives up the wait. */
  async askHandler(
    name: string,
    version: string | undefined,
    requestId: string,
    onLeave: (giveUp: Cancel) => void,
  ): Promise<object> {
    const lease = this.#registry.acquire(name, version)
    try {
      return await customizedMetadata(lease.servable, requestId, onLeave)
    } finally {
      lease.release()
    }
  }

  /** Throws at once for a model that is not there. The promise has been logged. */
  update(name: string, version: string | undefined, change: SettingsChange): Promise<void> {
    const servable = this.#registry.get(name, version)
    const updated = servable.update(change).then(
      async () => {
        await this.#remember(servable, change)
        this.#options
          .loggerFor(name, servable.version)
          .info(`Updated, ${summarise(servable.status())}.`)
      },
      (error: unknown) => {
        throw workersFailed(name, version, error)
      },
    )
    updated.catch((error: unknown) => this.#logFailure(servable, error))
    return updated
  }

  /** As in TorchServe, the default takes all the traffic, so any weights go. */
  async setDefault(name: string, version: string, { keepsWeights = false } = {}): Promise<void> {
    const { book, registrations } = this.#options
    await this.#registry.setDefault(name, version)
    // Another replica may have set weights just now.
    if (registrations.announcer !== undefined) await book.load().catch(() => {})
    if (!keepsWeights) await book.clearWeights(name)
    await registrations.setDefault(name, version, this.#namedAtStart(name))
    this.#options.loggerFor(name, version).info('Now the default version.')
  }

  async unregister(name: string, version: string | undefined): Promise<void> {
    this.requireModelApi()
    const { registrations, clock, unregisterTimeoutMs } = this.#options
    // One that could not be restored is known only to the snapshot.
    if (!this.#registry.has(name, version) && (await registrations.forget('models', name, version)))
      return
    await within(clock, unregisterTimeoutMs, this.remove(name, version), () =>
      cleanupTimedOut(name),
    )
  }

  /** Resolves once its accepted requests and jobs are answered, and it is gone. */
  async remove(name: string, version: string | undefined): Promise<void> {
    const { registrations, loggerFor } = this.#options
    const servable = this.#registry.get(name, version)
    requireUnshared(this.#options.workflows, servable, this.#registry.versionsOf(name).length === 1)
    await registrations.drain(
      'models',
      name,
      servable.version,
      this.#registry.remove(name, version),
    )
    await this.#options.book.versionRemoved(name, servable.version)
    loggerFor(name, servable.version).info('Unregistered.')
  }

  #namedAtStart(name: string): string[] {
    const statuses = this.describe(name, 'all')
    return statuses.filter(({ loadedAtStartup }) => loadedAtStartup).map(({ version }) => version)
  }

  async admitOrDiscard(candidate: Candidate, onFailure: CloseReason): Promise<Admission> {
    try {
      const admission = this.admit(candidate, onFailure)
      admission.ready.catch(() => {})
      return admission
    } catch (error) {
      await candidate.discard(onFailure)
      throw error
    }
  }

  #remember({ name, version }: Servable, change: SettingsChange): Promise<void> {
    const { registrations } = this.#options
    const owner = this.#registry.ownerOf(name)
    if (owner === undefined) return registrations.changeModel(name, version, change)
    return registrations.changeNode(owner, name.slice(`${owner}__`.length), change)
  }

  #logFailure({ name, version }: Pick<Candidate, 'name' | 'version'>, error: unknown): void {
    this.#options.loggerFor(name, version).error(explain(error))
  }
}
