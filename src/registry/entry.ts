import type { Callable, CloseReason, Lease } from '../core/servable.js'

/** One loading or loaded model version or workflow. It is its own lease, so lending is free. */
export class Entry<Held extends Callable> implements Lease<Held> {
  readonly loaded: Promise<void>
  #isWarm = false
  #leases = 0
  #onIdle: (() => void) | undefined
  #gone: Promise<void> | undefined

  constructor(readonly servable: Held) {
    this.loaded = servable.start().then(() => {
      this.#isWarm = true
    })
  }

  get isWarm(): boolean {
    return this.#isWarm
  }

  lend(): Lease<Held> {
    this.#leases += 1
    return this
  }

  release(): void {
    this.#leases -= 1
    if (this.#leases === 0) this.#onIdle?.()
  }

  /** Waits for the leases to come back, and unloads. */
  retire(reason: CloseReason): Promise<void> {
    this.#gone ??= new Promise<void>((resolve) => {
      this.#onIdle = resolve
      if (this.#leases === 0) resolve()
      else this.servable.flush()
    }).then(() => this.servable.close(reason))
    return this.#gone
  }
}

/** The unloadings that are under way, so that a shutdown can wait for them. */
export class Unloadings {
  readonly #pending = new Set<Promise<unknown>>()

  track<Work extends Promise<unknown>>(unloading: Work): Work {
    const forget = (): boolean => this.#pending.delete(unloading)
    this.#pending.add(unloading)
    unloading.then(forget, forget)
    return unloading
  }

  async settled(): Promise<void> {
    while (this.#pending.size > 0) await Promise.allSettled(this.#pending)
  }
}
