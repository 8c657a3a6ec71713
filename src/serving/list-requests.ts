import type { Cancel, Clock } from '../base/core/clock.js'
import {
  clientLeft,
  errorFrom,
  type Failure,
  failureOf,
  isTimeout,
  isUnavailable,
  messageOf,
  responseTooLarge,
  ServeError,
} from '../base/core/errors.js'
import {
  buffered,
  type FinalOutcome,
  failureIn,
  type InferenceRequest,
  noTiming,
  type OutcomeListener,
  type Payload,
  type Timing,
} from '../base/core/inference.js'
import type { Servable } from '../base/core/servable.js'
import { jsonType, toJson } from '../base/formats/body.js'
import type { SendHooks } from './traffic/canary-run.js'

export interface Item extends Pick<InferenceRequest, 'body' | 'fields'> {
  readonly contentType: string
}

export function textItem(text: string): Item {
  return { contentType: 'text/plain; charset=utf-8', body: Buffer.from(text) }
}

export function jsonItem(value: unknown): Item {
  return { contentType: jsonType, body: Buffer.from(toJson(value)) }
}

/** A request that stands for many. Each function may throw a ServeError, which fails the list. */
export interface ItemList {
  /** At least 1. */
  readonly count: number
  /** Says which item failed, as in "Record 3". */
  nameAt(position: number): string
  itemAt(position: number): Item
  /** Takes each item's response as it comes, so that the work on them is spread out too. */
  keep(position: number, response: Payload): void
  join(): Payload
}

/** The same items in a canary run. The list gets all responses or none, and none that the run drops. */
export function forCanary(list: ItemList, { onItem, isDropped }: SendHooks): ItemList {
  const responses: Payload[] = []
  return {
    count: list.count,
    nameAt: (position) => list.nameAt(position),
    itemAt: (position) => list.itemAt(position),
    keep(position, response) {
      onItem(response)
      if (!isDropped()) responses[position] = response
    },
    join() {
      if (isDropped()) return { contentType: 'text/plain', data: '' }
      for (const [position, response] of responses.entries()) list.keep(position, response)
      return list.join()
    },
  }
}

/** What the lists for one model or workflow share. */
interface Share {
  lists: number
}

/** Beside its text, which a route keeps apart from the body. */
const bytesPerItem = 32
const bytesPerToken = 3
/** A text model reads about this much at most. */
const maxCountedBytes = 2000

/**
 * Sends each item of a list as a request of its own, and only as many at once as the workers can
 * take. Other clients therefore wait for one round of batches, and not for the list.
 */
export class ListRequests {
  readonly #shares = new WeakMap<Servable, Share>()

  constructor(private readonly clock: Clock) {}

  /** The listener gets exactly one outcome. The first item that fails ends the rest. */
  call(
    target: Servable,
    request: InferenceRequest,
    list: ItemList,
    listener: OutcomeListener,
  ): Cancel {
    const share = this.#shares.get(target) ?? { lists: 0 }
    this.#shares.set(target, share)
    const run = new ListRun(target, request, list, share, this.clock, listener)
    run.start()
    return () => run.fail(clientLeft)
  }
}

class ListRun {
  readonly #inFlight = new Map<number, Cancel>()
  readonly #startedAt: number
  /** Of the items that all lists may have in progress. */
  readonly #maxWeight: number
  #weight = 0
  #next = 0
  #responseBytes = 0
  #reservedBytes = 0
  #timing: Timing = noTiming
  #isOver = false

  constructor(
    private readonly target: Servable,
    private readonly request: InferenceRequest,
    private readonly list: ItemList,
    private readonly share: Share,
    private readonly clock: Clock,
    private readonly listener: OutcomeListener,
  ) {
    this.#startedAt = clock.now()
    this.#maxWeight = list.count > 1 ? textRoomOf(target) : Number.POSITIVE_INFINITY
  }

  start(): void {
    const { share, target, request, list } = this
    const isFull = share.lists++ >= target.first.settings.jobQueueSize + target.capacity
    const rejection: Failure | undefined = isFull
      ? {
          code: 'QUEUE_FULL',
          message: `"${target.name}" has too many lists in progress.`,
          detail: 'Try again later, add workers, or raise jobQueueSize.',
        }
      : this.#reserve(request.body.length + bytesPerItem * list.count)
    if (rejection === undefined) this.#fill()
    else this.fail(rejection)
  }

  fail(failure: Failure): void {
    this.#end({ kind: 'failed', failure })
  }

  #reserve(bytes: number): Failure | undefined {
    const rejection = this.request.reservation?.reserve('result', bytes)
    if (rejection === undefined) this.#reservedBytes += bytes
    return rejection
  }

  #fill(): void {
    const { list, share, target } = this
    const hasRoom = (): boolean =>
      this.#inFlight.size * share.lists < target.capacity &&
      this.#weight * share.lists < this.#maxWeight
    while (!this.#isOver && this.#next < list.count) {
      const position = this.#next
      this.#guard(position, () => hasRoom() && this.#send(this.#next++))
      if (this.#next === position) return
    }
  }

  #send(position: number): void {
    const { request, list } = this
    const { contentType, body, fields } = list.itemAt(position)
    const weight = Math.min(body.length, maxCountedBytes)
    const item: InferenceRequest = {
      ...request,
      id: list.count === 1 ? request.id : `${request.id}[${position}]`,
      headers: { ...request.headers, 'content-type': contentType, 'content-length': undefined },
      body,
      fields: fields ?? request.fields,
      item: list.count === 1 ? undefined : position,
    }
    this.#weight += weight
    const onOutcome = buffered((outcome, timing) => {
      this.#inFlight.delete(position)
      this.#weight -= weight
      if (!this.#isOver) this.#take(position, outcome, timing)
    }, request.reservation)
    const cancel = this.target.infer(item, onOutcome)
    if (!this.#isOver) this.#inFlight.set(position, cancel)
  }

  #take(position: number, outcome: FinalOutcome, timing: Timing): void {
    const { list } = this
    if (position === 0) this.#timing = timing
    const failure = outcome.kind === 'done' ? failureIn(outcome.payload) : outcome.failure
    if (failure !== undefined) this.#failAt(position, failure)
    else if (outcome.kind === 'done')
      this.#guard(position, () => this.#keep(position, outcome.payload))
    this.#fill()
    if (this.#isOver || this.#inFlight.size > 0) return
    this.#guard(position, () => this.#end({ kind: 'done', payload: list.join() }))
  }

  #keep(position: number, response: Payload): void {
    const { jobQueueBytes } = this.target.first.settings
    this.#responseBytes += response.data.length
    if (this.#responseBytes > jobQueueBytes)
      throw errorFrom(
        responseTooLarge(this.#responseBytes, { maxBytes: jobQueueBytes, isList: true }),
      )
    const rejection = this.#reserve(response.data.length)
    if (rejection === undefined) this.list.keep(position, response)
    else this.fail(rejection)
  }

  #guard(position: number, step: () => unknown): void {
    try {
      step()
    } catch (error) {
      const unexpected: Failure = { code: 'INTERNAL', message: messageOf(error) }
      this.#failAt(position, error instanceof ServeError ? failureOf(error) : unexpected)
    }
  }

  #failAt(position: number, failure: Failure): void {
    const isOfItem = !isUnavailable(failure) && !isTimeout(failure.code)
    const where = isOfItem && this.list.count > 1 ? `${this.list.nameAt(position)}: ` : ''
    this.fail({ ...failure, message: where + failure.message })
  }

  #end(outcome: FinalOutcome): void {
    if (this.#isOver) return
    this.#isOver = true
    this.share.lists -= 1
    this.request.reservation?.release('result', this.#reservedBytes)
    for (const cancel of this.#inFlight.values()) cancel()
    const runMs = this.clock.now() - this.#startedAt - this.#timing.queueMs
    this.listener(outcome, { ...this.#timing, runMs })
  }
}

/** A batch of long texts takes many times as long as one of short ones. */
function textRoomOf({ first }: Servable): number {
  if (first.builtInHandler?.input !== 'text') return Number.POSITIVE_INFINITY
  return Math.max(1, first.status().workers.length) * first.settings.maxBatchTokens * bytesPerToken
}
