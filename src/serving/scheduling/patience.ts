const leastHangUps = 8
const mostHangUps = 16
const leastMemoryMs = 5000

/** Learns how long clients wait before they hang up, since most never say. */
export class ClientTimeoutEstimator {
  readonly #hangUps: { readonly at: number; readonly waitedMs: number }[] = []
  #typicalMs = Number.POSITIVE_INFINITY
  #validUntil = Number.NEGATIVE_INFINITY

  hungUp(waitedMs: number, now: number): void {
    if (this.#hangUps.push({ at: now, waitedMs }) > mostHangUps) this.#hangUps.shift()
    const recent = this.#hangUps.slice(-leastHangUps)
    if (recent.length < leastHangUps) return
    const waits = recent.map((it) => it.waitedMs).sort((one, other) => one - other)
    this.#typicalMs = waits[leastHangUps / 2] as number
    this.#validUntil = (recent[0]?.at ?? now) + Math.max(leastMemoryMs, 4 * this.#typicalMs)
  }

  /** Each client who waited longer cancels a hang-up: a client that dies drops its calls at any age. */
  answered(waitedMs: number): void {
    if (waitedMs <= this.#typicalMs) return
    this.#hangUps.shift()
    if (this.#hangUps.length < leastHangUps) this.#typicalMs = Number.POSITIVE_INFINITY
  }

  /** Infinite unless several clients have hung up lately. */
  at(now: number): number {
    return now < this.#validUntil ? this.#typicalMs : Number.POSITIVE_INFINITY
  }
}
