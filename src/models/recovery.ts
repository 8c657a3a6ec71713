import type { Cancel, Clock } from '../core/clock.js'
import { explain } from '../core/errors.js'
import type { Logger } from '../core/logger.js'

export interface RecoveryOptions {
  readonly clock: Clock
  readonly logger: Logger
  /** How long loads may keep failing before the model gives up. */
  readonly retryWindowMs: number
  startWorkers(): Promise<void>
  onGiveUp(cause: string): void
}

const firstDelayMs = 100
const longestDelayMs = 10_000

/** Starts a model's missing workers, and tries again with back-off while they fail. */
export class Recovery {
  readonly #options: RecoveryOptions
  #delayMs = 0
  #lastAttemptAt = Number.NEGATIVE_INFINITY
  #failingSince: number | undefined
  #cancelAttempt: Cancel | undefined
  #isStopped = false

  constructor(options: RecoveryOptions) {
    this.#options = options
  }

  /** At once the first time; later and later while workers keep failing or dying young. */
  request(): void {
    if (this.#cancelAttempt !== undefined || this.#isStopped) return
    const { clock } = this.#options
    const wasCalm = clock.now() - this.#lastAttemptAt > longestDelayMs
    const grownMs = Math.min(longestDelayMs, Math.max(firstDelayMs, this.#delayMs * 2))
    this.#delayMs = wasCalm && this.#failingSince === undefined ? 0 : grownMs
    this.#cancelAttempt = clock.after(this.#delayMs, () => void this.#attempt())
  }

  stop(): void {
    this.#isStopped = true
    this.#cancelAttempt?.()
  }

  async #attempt(): Promise<void> {
    const { clock, logger, retryWindowMs, startWorkers, onGiveUp } = this.#options
    this.#cancelAttempt = undefined
    this.#lastAttemptAt = clock.now()
    try {
      await startWorkers()
      this.#failingSince = undefined
    } catch (error) {
      if (this.#isStopped) return
      logger.error(`A worker failed to start: ${explain(error)}`)
      this.#failingSince ??= clock.now()
      if (clock.now() - this.#failingSince < retryWindowMs) return this.request()
      this.#failingSince = undefined
      onGiveUp(explain(error))
    }
  }
}
