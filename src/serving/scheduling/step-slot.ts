import type { Cancel } from '../../base/core/clock.js'
import type { WorkerLoss } from '../../base/core/errors.js'
import { deferred } from '../../base/core/mutex.js'
import type { CacheUse, StepOrder, StepRunner } from '../../base/core/worker.js'
import type { Ticket } from './queue-scheduler.js'

/** A request that a generator's worker holds. */
export interface Member {
  readonly ticket: Ticket
  /** It waits for a reward model, and takes no place in the batch. */
  isScoring: boolean
  cancelScoring?: Cancel
  firstTokenAt?: number
  lastTokenAt: number
  laterTokens: number
}

type Growing<Order> = {
  [Key in keyof Order]: Order[Key] extends readonly (infer It)[] ? It[] : never
}

/** One worker of a generator: whom it holds, and what it has yet to be told. */
export class StepSlot {
  isOpen = true
  isStepping = false
  isFull = false
  cache: CacheUse = { held: 0, budget: 0 }
  readonly gone = deferred()
  readonly #members = new Map<number, Member>()
  #order = noOrder()
  #nextKey = 0
  /** An empty first step reports the cache's budget. */
  #hasStepped = false

  constructor(
    readonly runner: StepRunner,
    readonly onLost: (loss: WorkerLoss) => void,
  ) {}

  get load(): number {
    let load = 0
    for (const { isScoring } of this.#members.values()) if (!isScoring) load += 1
    return load
  }

  get isEmpty(): boolean {
    return this.#members.size === 0
  }

  get hasWork(): boolean {
    return this.load > 0 || this.#order.leaving.length > 0 || !this.#hasStepped
  }

  member(key: number): Member | undefined {
    return this.#members.get(key)
  }

  join(ticket: Ticket): void {
    const key = this.#nextKey++
    this.#members.set(key, { ticket, isScoring: false, lastTokenAt: 0, laterTokens: 0 })
    this.#order.joining.push([key, ticket.request])
  }

  /** Does nothing if another worker has it. */
  leave(ticket: Ticket): void {
    for (const [key, member] of this.#members) {
      if (member.ticket !== ticket) continue
      this.forget(key)
      this.#order.leaving.push(key)
      member.cancelScoring?.()
    }
  }

  /** For a request that the worker has let go of by itself. */
  forget(key: number): void {
    this.#members.delete(key)
  }

  resume(key: number, answers: readonly string[]): void {
    const member = this.#members.get(key)
    if (member !== undefined) member.isScoring = false
    this.#order.verdicts.push([key, answers])
  }

  takeOrder(): StepOrder {
    const order = this.#order
    this.#order = noOrder()
    this.#hasStepped = true
    return order
  }

  clear(): Member[] {
    const members = [...this.#members.values()]
    this.#members.clear()
    for (const member of members) member.cancelScoring?.()
    return members
  }
}

function noOrder(): Growing<StepOrder> {
  return { joining: [], leaving: [], verdicts: [] }
}
