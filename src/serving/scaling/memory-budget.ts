import type { Cancel, Clock } from '../../base/core/clock.js'
import { ServeError } from '../../base/core/errors.js'
import { RequestMemory } from '../../base/core/request-memory.js'
import type { CandidatePlan } from '../../base/core/servable.js'
import { formatBytes } from '../../base/formats/messages.js'

/** A model, as the others see it. */
export interface Tenant {
  readonly name: string
  /** An estimate, for its workers that are loading, serving or stopping. */
  readonly bytes: number
  readonly coresInUse: number
  /** The part of `bytes` that it never gives up. */
  readonly keptBytes: number
  /** Some of its workers are stopping, so room is on its way. */
  readonly isShrinking: boolean
  /** Undefined unless it is idle, and has more workers than it must. */
  readonly idleSince: number | undefined
  /** The workers that it could lose, and still serve within its range. */
  readonly spareWorkers: number
  /** An idle one goes down to its least. Another gives up one spare worker. */
  makeRoom(forWhom: string): void
}

export interface MemorySettings {
  /** The container's limit, or else the machine's memory. */
  readonly totalBytes: number
  /** Only a budget that the operator has set refuses a first worker: the sizes are estimates. */
  readonly modelMiB?: number | undefined
  readonly requestMiB?: number | undefined
  /** Of one request or response. */
  readonly maxMessageBytes: number
  /** What one queue may hold, if the operator has set that, or else 0. */
  readonly queueBytes: number
  freeBytes(): number
}

export interface Application {
  readonly tenant: Tenant
  readonly bytes: number
  /** By the time that it returns, the tenant's `bytes` must count the worker. */
  grant(): void
  refuse(cause: string): void
}

const retryMs = 20
const mebibyte = 2 ** 20
/** The rest is for the server itself, for copies and garbage, and for the error of the estimates. */
const usualShares = { models: 0.8, requests: 0.1 }
/** With their copies in the workers, and their garbage, requests then add under 500 MB. */
const usualRequestBytes = 160 * mebibyte

/** The server's memory, in two accounts: the models' workers, and what is held for requests. */
export class MemoryBudget {
  readonly requests: RequestMemory
  readonly modelLimitBytes: number
  readonly tenants = new Set<Tenant>()
  readonly #waiting = new Set<Application>()
  /** For the loads that are under way. */
  #reservedBytes = 0
  #cancelRetry: Cancel | undefined

  constructor(
    private readonly settings: MemorySettings,
    private readonly clock: Clock,
  ) {
    const { totalBytes, modelMiB, requestMiB, maxMessageBytes, queueBytes } = settings
    const wanted = Math.max(usualRequestBytes, 4 * maxMessageBytes, 2 * queueBytes)
    const usual = Math.floor(Math.min(totalBytes * usualShares.requests, wanted))
    const limitBytes = requestMiB === undefined ? usual : requestMiB * mebibyte
    this.requests = new RequestMemory(
      limitBytes,
      Math.max(limitBytes / 2, 4 * maxMessageBytes),
      clock,
    )
    this.modelLimitBytes =
      modelMiB === undefined ? Math.floor(totalBytes * usualShares.models) : modelMiB * mebibyte
  }

  get modelBytes(): number {
    return this.#sum(({ bytes }) => bytes)
  }

  /**
   * For more workers or models: what their account has left, if the machine has that free besides
   * the requests' account. A model that waits for its first worker goes ahead.
   */
  get roomBytes(): number {
    if (this.#waiting.size > 0) return 0
    const { limitBytes, bytes } = this.requests
    const free = this.settings.freeBytes() - Math.max(0, limitBytes - bytes)
    return Math.max(0, Math.min(this.#unusedBytes, free) - this.#reservedBytes)
  }

  /** Throws unless the model's workers fit. The result is to be called once its load has ended. */
  reserveModel(name: string, { bytesPerWorker, settings: { workers } }: CandidatePlan): Cancel {
    const bytes = bytesPerWorker * ('minWorkers' in workers ? workers.minWorkers : 1)
    const room = this.roomBytes
    if (bytes > room) {
      const detail = `It needs about ${formatBytes(bytes)}, and ${formatBytes(room)} are free. Unload other models.`
      throw new ServeError('OUT_OF_MEMORY', `There is no room for model ${name}`, detail)
    }
    this.#reservedBytes += bytes
    return () => {
      this.#reservedBytes -= bytes
    }
  }

  /** For a model's first worker. In order of arrival, and at once if there is room. */
  apply(application: Application): Cancel {
    this.#waiting.add(application)
    this.#serve()
    return () => {
      if (this.#waiting.delete(application)) this.#serve()
    }
  }

  #serve(): void {
    this.#cancelRetry?.()
    for (const application of this.#waiting) {
      const { bytes, tenant } = application
      const mostBytes = this.modelLimitBytes - this.#sum(({ keptBytes }) => keptBytes)
      const isHopeless = bytes > mostBytes
      if (this.#unusedBytes < bytes && !isHopeless) {
        this.#makeRoomFor(tenant)
        this.#cancelRetry = this.clock.after(retryMs, () => this.#serve())
        return
      }
      this.#waiting.delete(application)
      const sizes = `about ${formatBytes(bytes)}, and memory_budget leaves ${formatBytes(Math.max(0, mostBytes))}`
      if (isHopeless && this.settings.modelMiB !== undefined)
        application.refuse(`A worker of ${tenant.name} needs ${sizes}.`)
      else application.grant()
    }
  }

  /** One at a time: the longest idle first, and then the one with the most spare workers. */
  #makeRoomFor({ name }: Tenant): void {
    const tenants = [...this.tenants]
    if (tenants.some(({ isShrinking }) => isShrinking)) return
    const [oldest] = tenants
      .filter(({ idleSince }) => idleSince !== undefined)
      .sort((one, other) => (one.idleSince ?? 0) - (other.idleSince ?? 0))
    const [largest] = tenants
      .filter(({ spareWorkers }) => spareWorkers > 0)
      .sort((one, other) => other.spareWorkers - one.spareWorkers)
    const giver = oldest ?? largest
    giver?.makeRoom(name)
  }

  get #unusedBytes(): number {
    return this.modelLimitBytes - this.modelBytes
  }

  #sum(value: (tenant: Tenant) => number): number {
    return [...this.tenants].reduce((total, tenant) => total + value(tenant), 0)
  }
}
