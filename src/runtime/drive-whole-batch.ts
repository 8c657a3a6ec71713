import { ServeError } from '../core/errors.js'
import type { Handler } from '../core/handler.js'
import { allAttempts, attempt, type BatchDriver, type HandlerScope } from './handler-call.js'

/** For a handler with `handle`. */
export function driveWholeBatch(handler: Handler, { context, on }: HandlerScope): BatchDriver {
  return async (callers, answers) => {
    const requests = callers.map(({ request }) => request)
    let results: readonly unknown[]
    try {
      const ids = requests.map(({ id }) => id).join(',')
      results = checkResults(
        await on(ids, () => handler.handle?.(requests, context)),
        callers.length,
      )
    } catch (error) {
      for (const { index } of callers) answers.fail(index, error)
      return
    }
    await allAttempts(
      callers.map(({ index }, position) =>
        attempt(
          () => results[position],
          (result) => answers.give(index, result),
          (error) => answers.fail(index, error),
        ),
      ),
    )
  }
}

/** With too few or too many results, nobody can tell whose each one is. */
function checkResults(results: unknown, count: number): readonly unknown[] {
  const rule = 'handle() must return a list with one result per request'
  if (!Array.isArray(results)) {
    throw new ServeError('HANDLER_FAILED', 'Invalid model predict output', `${rule}.`)
  }
  if (results.length === count) return results
  throw new ServeError(
    'HANDLER_FAILED',
    'number of batch response mismatched',
    `${rule}; it returned ${results.length} for ${count}.`,
  )
}
