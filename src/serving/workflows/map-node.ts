import type { Cancel } from '../../base/core/clock.js'
import { type Failure, messageOf } from '../../base/core/errors.js'
import type { FinalOutcome, Payload } from '../../base/core/inference.js'
import { type CallSite, callNode } from './node-call.js'
import type { NodeInput } from './node-input.js'

/**
 * Calls a node for each item, as many at a time as it can work on, and gives the results in order.
 * The first item that fails, or whose result `keep` refuses, ends the rest.
 * There must be at least one item.
 */
export function mapNode(
  site: CallSite,
  count: number,
  inputFor: (position: number) => NodeInput,
  keep: (result: Payload) => Failure | undefined,
  done: (ending: readonly Payload[] | Failure, position: number) => void,
): Cancel {
  const results = new Array<Payload>(count)
  const underWay = new Map<number, Cancel>()
  let next = 0
  const cancelAll = (): void => {
    for (const cancel of underWay.values()) cancel()
    underWay.clear()
  }
  const fill = (): void => {
    // One more than fits keeps the workers fed, and shows a function node that it has a backlog.
    while (next < count && underWay.size <= site.target.batchRoom) {
      const position = next++
      const onEnd = (ending: FinalOutcome): void => {
        underWay.delete(position)
        const failure = ending.kind === 'failed' ? ending.failure : keep(ending.payload)
        if (failure !== undefined) {
          cancelAll()
          done(failure, position)
          return
        }
        if (ending.kind === 'done') results[position] = ending.payload
        if (next < count) fill()
        else if (underWay.size === 0) done(results, position)
      }
      try {
        underWay.set(position, callNode(site, inputFor(position), onEnd))
      } catch (error) {
        onEnd({
          kind: 'failed',
          failure: { code: 'INTERNAL', message: `Item ${position}: ${messageOf(error)}` },
        })
        return
      }
    }
  }
  fill()
  return cancelAll
}
