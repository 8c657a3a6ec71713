import { ServeError, SharedError } from '../../base/core/errors.js'
import type { Handler } from '../../base/core/handler.js'
import { isStream, statusOf } from './answers.js'
import { allAttempts, attempt, type BatchDriver, type HandlerScope } from './handler-call.js'

/** For a handler with `handle`. */
export function driveWholeBatch(handler: Handler, { context, on }: HandlerScope): BatchDriver {
  return async (clients, answers) => {
    const requests = clients.map(({ request }) => request)
    const failAll = (error: unknown): void => {
      for (const { index } of clients) answers.fail(index, error)
    }
    let given: unknown
    try {
      const ids = requests.map(({ id }) => id).join(',')
      given = await on(ids, () => handler.handle?.(requests, context))
    } catch (error) {
      return failAll(clients.length > 1 ? new SharedError(error) : error)
    }
    if (!Array.isArray(given) || given.length !== clients.length)
      return failAll(wrongResults(given, clients.length))

    // One error in several places has failed them together, as a throw would.
    const failed = new Map<unknown, number[]>()
    const fail = (index: number, error: unknown): void =>
      void failed.set(error, [...(failed.get(error) ?? []), index])
    const results: readonly unknown[] = given
    await allAttempts(
      clients.map(({ index }, position) =>
        attempt(
          () => results[position],
          (result) => {
            if (result instanceof Error) fail(index, result)
            else if (isStream(result) && clients.length > 1) answers.give(index, inBatch(result))
            else answers.give(index, result)
          },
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

/** A batch's streams often draw on one run, so only an error with a status counts as one stream's own. */
async function* inBatch(chunks: AsyncIterable<unknown>): AsyncIterable<unknown> {
  try {
    yield* chunks
  } catch (error) {
    throw statusOf(error) ? error : new SharedError(error)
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
