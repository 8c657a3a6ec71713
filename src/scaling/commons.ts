import type { Cancel, Clock } from '../core/clock.js'
import { formatBytes } from '../formats/bytes.js'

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

export interface MemoryRules {
  readonly budgetBytes: number
  /** Only a budget that the operator has set refuses a load: the sizes are estimates. */
  readonly isStrict: boolean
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
/** For requests, and for the server itself. */
const spareBytes = 128 * 2 ** 20

/** The memory and the cores that all models' workers share. */
export class Commons {
  readonly tenants = new Set<Tenant>()
  readonly #waiting = new Set<Application>()
  #cancelRetry: Cancel | undefined

  constructor(
    readonly cpus: number,
    private readonly memory: MemoryRules,
    private readonly clock: Clock,
  ) {}

  coresUsedBeside(tenant: Tenant): number {
    return this.#sum((other) => (other === tenant ? 0 : other.coresInUse))
  }

  /** For more workers of a model that has some. A model that waits for its first goes ahead. */
  get roomBytes(): number {
    if (this.#waiting.size > 0) return 0
    return Math.max(0, Math.min(this.#unusedBytes, this.memory.freeBytes() - spareBytes))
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
      const mostBytes = this.memory.budgetBytes - this.#sum(({ keptBytes }) => keptBytes)
      const isHopeless = bytes > mostBytes
      if (this.#unusedBytes < bytes && !isHopeless) {
        this.#makeRoomFor(tenant)
        this.#cancelRetry = this.clock.after(retryMs, () => this.#serve())
        return
      }
      this.#waiting.delete(application)
      const sizes = `about ${formatBytes(bytes)}, and memory_budget leaves ${formatBytes(Math.max(0, mostBytes))}`
      if (isHopeless && this.memory.isStrict)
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
    return this.memory.budgetBytes - this.#sum(({ bytes }) => bytes)
  }

  #sum(value: (tenant: Tenant) => number): number {
    let total = 0
    for (const tenant of this.tenants) total += value(tenant)
    return total
  }
}
