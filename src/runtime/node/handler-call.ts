import { setImmediate } from 'node:timers/promises'
import type { HandlerContext, HandlerRequest } from '../../base/core/handler.js'
import type { RunLimits } from '../wire/messages.js'
import type { Answers } from './answers.js'

/** A decoded request, and its position in the batch. */
export interface Client {
  readonly index: number
  readonly request: HandlerRequest
}

/** One of the two ways to drive a handler through a batch. It gives every client an answer. */
export type BatchDriver = (
  clients: readonly Client[],
  answers: Answers,
  limits: RunLimits,
) => Promise<void>

export interface HandlerScope {
  readonly context: HandlerContext
  /** Runs handler code so that what it logs carries this request id. */
  on<Result>(requestId: string, call: () => Result): Result
}

/**
 * Passes what `call` gives to `use`, and an error of either to `fail`. A value that is there at once
 * is used at once, before the handler can reuse its memory for the next request.
 */
export function attempt<Value>(
  call: () => Value | PromiseLike<Value>,
  use: (value: Value) => void,
  fail: (error: unknown) => void,
): Promise<void> | undefined {
  try {
    const value = call()
    if (isPromiseLike(value)) return Promise.resolve(value).then(use).catch(fail)
    use(value)
  } catch (error) {
    fail(error)
  }
  return undefined
}

function isPromiseLike<Value>(value: Value | PromiseLike<Value>): value is PromiseLike<Value> {
  return (
    typeof value === 'object' &&
    value !== null &&
    'then' in value &&
    typeof value.then === 'function'
  )
}

/** Waits for those attempts that did not finish at once. */
export function allAttempts(attempts: readonly (Promise<void> | undefined)[]): Promise<unknown> {
  return Promise.all(attempts.filter((pending) => pending !== undefined))
}

/**
 * Starts each attempt once the one before has finished, or is really waiting for something. So an
 * async handler that waits for nothing may reuse its memory too, and one that does I/O overlaps it.
 */
export async function attemptEach<Item>(
  items: readonly Item[],
  start: (item: Item, position: number) => Promise<void> | undefined,
): Promise<void> {
  const pending: Promise<void>[] = []
  let nextTurn: Promise<void> | undefined
  for (const [position, item] of items.entries()) {
    const started = start(item, position)
    if (started === undefined) continue
    pending.push(started)
    if (position === items.length - 1) break
    nextTurn ??= setImmediate().then(() => {
      nextTurn = undefined
    })
    await Promise.race([started, nextTurn])
  }
  await Promise.all(pending)
}
