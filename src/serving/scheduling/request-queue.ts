import type { InferenceRequest } from '../../base/core/inference.js'
import { chooseNext, type Outlook, type Waiting } from './queue-order.js'

export interface Queued extends Waiting {
  readonly request: InferenceRequest
  readonly bytes: number
  /** After this it must not start. Infinite if there is no limit. */
  readonly expiresAt: number
}

/** The requests that wait for a worker, in order of arrival. */
export class RequestQueue<Item extends Queued> {
  #items: Item[] = []
  #bytes = 0
  /** Those with a `wantedBy`. While there are none, the order is plain and costs nothing. */
  #dated = 0
  #furtherItems = 0

  get length(): number {
    return this.#items.length
  }

  /** A list counts as one. */
  get clients(): number {
    return this.#items.length - this.#furtherItems
  }

  get bytes(): number {
    return this.#bytes
  }

  get oldest(): Item | undefined {
    return this.#items[0]
  }

  [Symbol.iterator](): Iterator<Item> {
    return this.#items.values()
  }

  push(item: Item): void {
    this.#items.push(item)
    this.#count(item, 1)
  }

  remove(item: Item): void {
    const position = this.#items.indexOf(item)
    if (position === -1) return
    this.#items.splice(position, 1)
    this.#count(item, -1)
  }

  /** The next batch: at least one, and at most `most`. */
  take(most: number, outlook: Outlook): Item[] {
    const isPlain = this.#dated === 0 && !Number.isFinite(outlook.patienceMs)
    const next = isPlain ? this.#items.slice(0, most) : chooseNext(this.#items, most, outlook)
    const suspect = next.findIndex(({ request }) => request.isSuspect)
    return this.#takeOut(suspect === -1 ? next : next.slice(0, Math.max(1, suspect)))
  }

  takeExpired(now: number): Item[] {
    if (this.#dated === 0) return []
    return this.#takeOut(this.#items.filter(({ expiresAt }) => expiresAt <= now))
  }

  takeAll(): Item[] {
    return this.#takeOut([...this.#items])
  }

  #takeOut(taken: Item[]): Item[] {
    if (taken.every((item, position) => item === this.#items[position])) {
      this.#items.splice(0, taken.length)
    } else {
      const gone = new Set(taken)
      this.#items = this.#items.filter((item) => !gone.has(item))
    }
    for (const item of taken) this.#count(item, -1)
    return taken
  }

  #count({ request, bytes, wantedBy }: Item, sign: 1 | -1): void {
    if (request.item) this.#furtherItems += sign
    this.#bytes += sign * bytes
    if (Number.isFinite(wantedBy)) this.#dated += sign
  }
}
