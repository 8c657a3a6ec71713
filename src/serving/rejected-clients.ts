import type { Clock } from '../base/core/clock.js'
import type { Outcome, Timing } from '../base/core/inference.js'

/** About as long as Prometheus waits between scrapes, so that none misses a wave of refusals. */
const windowMs = 15_000
const smoothing = 0.05

/** How many more requests would be under way if none were refused: their rate times their time. */
export class RejectedClients {
  #runMs = 0
  #recent = 0
  #countedAt = 0

  constructor(private readonly clock: Clock) {}

  get count(): number {
    // Until a request has ended, each refusal stands for one client.
    const share = this.#runMs === 0 ? 1 : this.#runMs / windowMs
    return Math.round(this.#faded() * share * 100) / 100
  }

  hear(outcome: Outcome, { runMs }: Timing): void {
    if (outcome.kind === 'done') {
      this.#runMs += (runMs - this.#runMs) * (this.#runMs === 0 ? 1 : smoothing)
    } else if (outcome.kind === 'failed' && outcome.failure.retryAfterMs !== undefined) {
      this.#recent = this.#faded() + 1
      this.#countedAt = this.clock.now()
    }
  }

  #faded(): number {
    return this.#recent * Math.exp((this.#countedAt - this.clock.now()) / windowMs)
  }
}
