import type { Lease, Servable } from '../../base/core/servable.js'

/** One loading or loaded model version or workflow. It is its own lease, so lending is free. */
export class Entry<Held extends Servable = Servable> implements Lease<Held> {
  isWarm = false
  isDraining = false
  #hasFailed = false
  #leases = 0
  #onIdle: (() => void) | undefined
  #gone: Promise<void> | undefined

  constructor(readonly servable: Held) {}

  /** It is draining, and its last lease has come back. */
  get isClosing(): boolean {
    return this.isDraining && (this.#leases === 0 || this.#hasFailed)
  }

  async start(): Promise<void> {
    try {
      await this.servable.start()
      this.isWarm = true
    } catch (error) {
      // Its queued requests hold leases that only closing will end.
      this.#hasFailed = true
      this.#onIdle?.()
      throw error
    }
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
  retire(waitsForRuns = true): Promise<void> {
    this.isDraining = true
    this.#gone ??= new Promise<void>((resolve) => {
      this.#onIdle = resolve
      if (this.isClosing) resolve()
      else this.servable.flush()
    }).then(() => this.servable.close(waitsForRuns))
    return this.#gone
  }
}
