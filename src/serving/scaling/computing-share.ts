/** How much of its weight an earlier look keeps. */
const fading = 0.9
/** The kernel counts a process's time in steps of 10 ms, and a first request also compiles code. */
const leastBusyMs = 100

/** Learns whether busy workers compute, or wait for something else. */
export class ComputingShare {
  #last: ReadonlyMap<number, number> = new Map()
  #computedMs = 0
  #busyMs = 0

  /** `computed` has each worker's total so far. Undefined while too little is known. */
  learn(computed: ReadonlyMap<number, number> | undefined, busyMs: number): number | undefined {
    if (computed === undefined) return 1
    // A worker that has just joined has no earlier total.
    if (busyMs > 0 && [...computed.keys()].every((id) => this.#last.has(id))) {
      const fresh = [...computed].reduce(
        (sum, [id, ms]) => sum + ms - (this.#last.get(id) ?? ms),
        0,
      )
      const kept = this.#busyMs < 4 * leastBusyMs ? 1 : fading
      this.#computedMs = this.#computedMs * kept + fresh
      this.#busyMs = this.#busyMs * kept + busyMs
    }
    this.#last = computed
    if (this.#busyMs < leastBusyMs) return undefined
    return Math.min(1, this.#computedMs / this.#busyMs)
  }
}
