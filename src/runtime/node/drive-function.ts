import type { NodeFunction } from '../../base/core/handler.js'
import { attempt, attemptEach, type BatchDriver, type HandlerScope } from './handler-call.js'

/** For a workflow's function node: one call per request. */
export function driveFunction(call: NodeFunction, { context, on }: HandlerScope): BatchDriver {
  return async (clients, answers) => {
    let unfinished = clients.length
    let flushDue: NodeJS.Immediate | undefined
    // Those that finish in one turn leave together, and none waits for a slow neighbour.
    const finished = (): void => {
      if (--unfinished === 0) return
      flushDue ??= setImmediate(() => {
        flushDue = undefined
        answers.flush()
      })
    }
    await attemptEach(clients, ({ index, request }) =>
      attempt(
        () => on(request.id, () => call(request, context)),
        (result) => {
          answers.give(index, result)
          finished()
        },
        (error) => {
          answers.fail(index, error)
          finished()
        },
      ),
    )
    clearImmediate(flushDue)
  }
}
