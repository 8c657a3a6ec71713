import { type Clock, settlesWithin } from '../../base/core/clock.js'

/** Most native calls are short, so a thread that was set aside is first given this long to return. */
export const returnGraceMs = 1000

export class TooManyStuck extends Error {}

/**
 * The threads that were given up inside a native call, and still hold a core and their memory. They
 * are counted by model version and outlast it, so that registering it again cannot add more.
 */
export class StuckThreads {
  readonly #byModel = new Map<string, Set<Promise<void>>>()

  constructor(private readonly clock: Clock) {}

  get count(): number {
    return [...this.#byModel.values()].reduce((sum, threads) => sum + threads.size, 0)
  }

  add(model: string, gone: Promise<void>): void {
    const threads = this.#byModel.get(model) ?? new Set()
    const forgotten: Promise<void> = gone.then(() => {
      threads.delete(forgotten)
      if (threads.size === 0) this.#byModel.delete(model)
    })
    this.#byModel.set(model, threads.add(forgotten))
  }

  /** Rejects if the model may not start another thread. */
  async requireRoom(model: string, most: number): Promise<void> {
    const threads = this.#byModel.get(model)
    while (threads !== undefined && threads.size >= most) {
      if (await settlesWithin(this.clock, returnGraceMs, Promise.race(threads))) continue
      throw new TooManyStuck(
        `Its threads that are stuck in native code (${threads.size}) have reached maxStuckWorkers, ` +
          'so no other starts until one returns. With "isolation: process", a hung worker is ended.',
      )
    }
  }

  async allReturned(): Promise<void> {
    await Promise.all([...this.#byModel.values()].flatMap((threads) => [...threads]))
  }
}
