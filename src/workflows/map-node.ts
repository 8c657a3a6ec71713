import type { Cancel } from '../core/clock.js'
import { type Failure, messageOf } from '../core/errors.js'
import type { Ending, Payload } from '../core/inference.js'
import type { Servable } from '../core/servable.js'
import type { NodeSpec } from '../core/workflow-package.js'
import { decodeValue } from '../wire/values.js'
import { type CallSite, callNode } from './node-call.js'
import type { NodeInput } from './node-input.js'

/**
 * The texts of a list that a built-in text handler would take whole, if they fill more than a round
 * of its batches. Mapping over them gives the same result, and lets other callers in between.
 */
export function longListFor(
  target: Servable,
  { parents }: NodeSpec,
  given: NodeInput['values'],
): string[] | undefined {
  const value = parents.length === 1 ? given[0]?.[1] : undefined
  if (!['text_embedding', 'text_classifier'].includes(target.builtInHandler ?? '')) return undefined
  if (value === undefined || value.length <= target.settings.maxBatchTokens) return undefined
  const list = decodeValue(value)
  const maxTexts = Number(target.status().handlerSettings?.maxTexts)
  const isLong = Array.isArray(list) && list.length > target.batchRoom && list.length <= maxTexts
  return isLong && list.every((item) => typeof item === 'string') ? list : undefined
}

/**
 * Calls a node for each item, as many at a time as it can work on, and gives the results in order.
 * The first item that fails ends the rest. There must be at least one item.
 */
export function mapNode(
  site: CallSite,
  count: number,
  inputFor: (position: number) => NodeInput,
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
      const onEnd = (ending: Ending): void => {
        underWay.delete(position)
        if (ending.kind === 'failed') {
          cancelAll()
          done(ending.failure, position)
          return
        }
        results[position] = ending.payload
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
