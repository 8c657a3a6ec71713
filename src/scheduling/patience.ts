const sampleSize = 8
const leastMemoryMs = 5000

/** Learns how long callers wait before they hang up, since most never say. */
export class Patience {
  readonly #hangUps: { readonly at: number; readonly waitedMs: number }[] = []
  #typicalMs = Number.POSITIVE_INFINITY
  #validUntil = Number.NEGATIVE_INFINITY

  hungUp(waitedMs: number, now: number): void {
    if (this.#hangUps.push({ at: now, waitedMs }) > sampleSize) this.#hangUps.shift()
    if (this.#hangUps.length < sampleSize) return
    const waits = this.#hangUps.map((it) => it.waitedMs).sort((one, other) => one - other)
    this.#typicalMs = waits[sampleSize / 2] as number
    this.#validUntil = (this.#hangUps[0]?.at ?? now) + Math.max(leastMemoryMs, 4 * this.#typicalMs)
  }

  /** Infinite unless several callers have hung up lately. */
  at(now: number): number {
    return now < this.#validUntil ? this.#typicalMs : Number.POSITIVE_INFINITY
  }
}
