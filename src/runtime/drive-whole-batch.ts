import { ServeError } from '../core/errors.js'
import type { Handler } from '../core/handler.js'
import { statusOf } from './answers.js'
import { allAttempts, attempt, type BatchDriver, type HandlerScope } from './handler-call.js'
import { SharedError } from './shared-error.js'

/** For a handler with `handle`. */
export function driveWholeBatch(handler: Handler, { context, on }: HandlerScope): BatchDriver {
  return async (callers, answers) => {
    const requests = callers.map(({ request }) => request)
    const failAll = (error: unknown): void => {
      for (const { index } of callers) answers.fail(index, error)
    }
    let given: unknown
    try {
      const ids = requests.map(({ id }) => id).join(',')
      given = await on(ids, () => handler.handle?.(requests, context))
    } catch (error) {
      return failAll(callers.length > 1 ? new SharedError(error) : error)
    }
    if (!Array.isArray(given) || given.length !== callers.length)
      return failAll(wrongResults(given, callers.length))

    // One error in several places has failed them together, as a throw would.
    const failed = new Map<unknown, number[]>()
    const fail = (index: number, error: unknown): void =>
      void failed.set(error, [...(failed.get(error) ?? []), index])
    const results: readonly unknown[] = given
    await allAttempts(
      callers.map(({ index }, position) =>
        attempt(
          () => results[position],
          (result) =>
            result instanceof Error && !statusOf(result)
              ? fail(index, result)
              : answers.give(index, result),
          (error) => fail(index, error),
        ),
      ),
    )
    for (const [error, indexes] of failed) {
      const shown = indexes.length > 1 ? new SharedError(error) : error
      for (const index of indexes) answers.fail(index, shown)
    }
  }
}

/** With too few or too many results, nobody can tell whose each one is. */
function wrongResults(results: unknown, count: number): ServeError {
  const rule = 'handle() must return a list with one result per request'
  if (!Array.isArray(results)) {
    return new ServeError('HANDLER_FAILED', 'Invalid model predict output', `${rule}.`)
  }
  return new ServeError(
    'HANDLER_FAILED',
    'number of batch response mismatched',
    `${rule}; it returned ${results.length} for ${count}.`,
  )
}
