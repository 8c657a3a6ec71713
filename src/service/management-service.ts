import { type Clock, within } from '../core/clock.js'
import { explain, ServeError } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { SettingsChange } from '../core/model-settings.js'
import type { Candidate, ModelStatus } from '../core/servable.js'
import { type Registry, workersFailed } from '../registry/registry.js'
import type { ModelIntake, ModelOrder } from './model-intake.js'

export interface ManagementOptions {
  readonly registry: Registry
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
    if (this.#options.isModelApiEnabled) return
    throw new ServeError(
      'METHOD_NOT_ALLOWED',
      'Requested method is not allowed, please refer to API document.',
      'Registering and unregistering are off. Start the server with --enable-model-api.',
    )
  }

  async register(order: ModelOrder): Promise<Admission> {
    this.requireModelApi()
    const candidate = await this.#options.intake(order)
    try {
      const admission = this.admit(candidate)
      admission.ready.catch((error: unknown) => this.#logFailure(candidate, error))
      return admission
    } catch (error) {
      await candidate.discard()
      throw error
    }
  }

  /** Throws, and leaves the candidate with the caller, if its name and version are taken. */
  admit(candidate: Candidate): Admission {
    const { name, version } = candidate
    const loaded = this.#registry.add(candidate)
    const servable = this.#registry.get(name, version)
    const ready = loaded.then(() => {
      this.#options.loggerFor(name, version).info(`Registered, ${summarise(servable.status())}.`)
    })
    return { status: () => servable.status(), ready }
  }

  list(): ModelStatus[] {
    return this.#registry.defaults().map((servable) => servable.status())
  }

  /** `all` gives every version, and no version gives the default. */
  describe(name: string, version: string | undefined): ModelStatus[] {
    const servables =
      version === 'all' ? this.#registry.versionsOf(name) : [this.#registry.get(name, version)]
    return servables.map((servable) => servable.status())
  }

  /** Throws at once for a model that is not there. The promise has been logged. */
  update(name: string, version: string | undefined, change: SettingsChange): Promise<void> {
    const servable = this.#registry.get(name, version)
    const updated = servable.update(change).then(
      () =>
        this.#options
          .loggerFor(name, servable.version)
          .info(`Updated, ${summarise(servable.status())}.`),
      (error: unknown) => {
        throw workersFailed(name, version, error)
      },
    )
    updated.catch((error: unknown) => this.#logFailure(servable, error))
    return updated
  }

  async setDefault(name: string, version: string): Promise<void> {
    await this.#registry.setDefault(name, version)
    this.#options.loggerFor(name, version).info('Now the default version.')
  }

  async unregister(name: string, version: string | undefined): Promise<void> {
    this.requireModelApi()
    const { clock, unregisterTimeoutMs, loggerFor } = this.#options
    const logger = loggerFor(name, this.#registry.get(name, version).version)
    const late = (): Error =>
      new ServeError(
        'CLEANUP_TIMEOUT',
        `Timed out while cleaning resources: ${name}`,
        'It takes no more requests, and will be unloaded once those it accepted are answered.',
      )
    const removed = this.#registry.remove(name, version).then(() => logger.info('Unregistered.'))
    await within(clock, unregisterTimeoutMs, removed, late)
  }

  #logFailure({ name, version }: Pick<Candidate, 'name' | 'version'>, error: unknown): void {
    this.#options.loggerFor(name, version).error(explain(error))
  }
}

function summarise({ workers, handler, batchSize, maxBatchDelayMs, joining }: ModelStatus): string {
  const serving = workers.filter(({ state }) => state !== 'stopping')
  const [first] = serving
  if (first === undefined) return 'with no workers'
  const count = (n: number, noun: string): string => `${n} ${noun}${n === 1 ? '' : 's'}`
  const batches =
    batchSize === 1 || joining?.joined === false
      ? 'no batching'
      : `batches of up to ${batchSize} within ${maxBatchDelayMs} ms`
  return `with the ${handler} handler, ${count(serving.length, 'worker')} of ${count(first.threads, 'thread')} on ${first.executionProvider}, and ${batches}`
}
