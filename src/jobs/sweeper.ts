import type { Cancel, Clock } from '../core/clock.js'
import { messageOf, PassingError } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { StoreAccess } from '../state/store-access.js'
import type { JobStore } from './job-store.js'

export interface SweeperOptions {
  readonly stores: StoreAccess<JobStore>
  readonly clock: Clock
  readonly logger: Logger
  readonly retentionMs: number
  readonly maxResultBytes: number
}

const sweepMs = 60_000

/** Removes the finished jobs that are too old, or whose answers no longer fit. */
export class Sweeper {
  #cancelNext: Cancel | undefined
  #latest: Promise<void> = Promise.resolve()

  constructor(private readonly options: SweeperOptions) {}

  /** Sweeps now, and regularly until `stop`. Safe to call twice. */
  start(): void {
    if (this.#cancelNext === undefined) this.#sweepRegularly()
  }

  /** Never rejects. */
  sweep(): Promise<void> {
    const { stores, clock, logger, retentionMs, maxResultBytes } = this.options
    this.#latest = stores
      .openIfPresent()
      .then((store) => store?.expire(clock.epoch() - retentionMs, maxResultBytes))
      .catch((error: unknown) => {
        if (!(error instanceof PassingError))
          logger.error(`Cannot remove expired jobs: ${messageOf(error)}`)
      })
    return this.#latest
  }

  stop(): Promise<void> {
    this.#cancelNext?.()
    return this.#latest
  }

  #sweepRegularly(): void {
    void this.sweep()
    this.#cancelNext = this.options.clock.after(sweepMs, () => this.#sweepRegularly())
  }
}
