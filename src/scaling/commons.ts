import type { Cancel, Clock } from '../core/clock.js'
import { formatBytes } from '../formats/bytes.js'

/** A model, as the others see it. */
export interface Tenant {
  readonly name: string
  /** An estimate, for its workers that are loading, serving or stopping. */
  readonly bytes: number
  readonly coresInUse: number
  /** It loads on demand, so it may be unloaded when it is idle. */
  readonly isOnDemand: boolean
  /** Undefined unless it may be unloaded now. */
  readonly idleSince: number | undefined
  unload(reason: string): void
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
      const neverFree = this.#sum((it) => (it.isOnDemand ? 0 : it.bytes))
      const mostBytes = this.memory.budgetBytes - neverFree
      const isHopeless = bytes > mostBytes
      if (this.#unusedBytes < bytes && !isHopeless) {
        this.#unloadFor(application)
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

  /** One at a time, and the longest idle first. */
  #unloadFor({ tenant }: Application): void {
    const [oldest] = [...this.tenants]
      .filter((it) => it.idleSince !== undefined && it.bytes > 0)
      .sort((one, other) => (one.idleSince ?? 0) - (other.idleSince ?? 0))
    oldest?.unload(`it is idle, and ${tenant.name} needs the memory`)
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
