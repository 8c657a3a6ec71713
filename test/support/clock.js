const settle = () => new Promise((resolve) => setImmediate(resolve))

/** A `Clock` that moves only when told to. */
export class FakeClock {
  #now = 0
  /** In the order that they come due. */
  #timers = []

  get pendingTimers() {
    return this.#timers.length
  }

  now() {
    return this.#now
  }

  epoch() {
    return this.#now
  }

  after(delayMs, callback) {
    const timer = { at: this.#now + delayMs, callback }
    this.#timers.splice(this.#timers.findLastIndex(({ at }) => at <= timer.at) + 1, 0, timer)
    return () => {
      const index = this.#timers.indexOf(timer)
      if (index >= 0) this.#timers.splice(index, 1)
    }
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
      if (!(this.#timers[0]?.at <= end)) break
      const next = this.#timers.shift()
      this.#now = Math.max(this.#now, next.at)
      next.callback()
    }
    this.#now = end
  }
}
