const settle = () => new Promise((resolve) => setImmediate(resolve))

/** A `Clock` that moves only when told to. */
export class FakeClock {
  #now = 0
  #timers = new Set()

  get pendingTimers() {
    return this.#timers.size
  }

  now() {
    return this.#now
  }

  epoch() {
    return this.#now
  }

  after(delayMs, callback) {
    const timer = { at: this.#now + delayMs, callback }
    this.#timers.add(timer)
    return () => this.#timers.delete(timer)
  }

  soon(callback) {
    this.after(0, callback)
  }

  /** Moves time without firing timers, as a busy event loop would. */
  stall(ms) {
    this.#now += ms
  }

  /** Fires the timers that come due, in order, and lets promises settle after each. */
  async advance(ms = 0) {
    const end = this.#now + ms
    for (;;) {
      await settle()
      const [next] = [...this.#timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at)
      if (!next) break
      this.#timers.delete(next)
      this.#now = Math.max(this.#now, next.at)
      next.callback()
    }
    this.#now = end
  }
}
