import type { Payload } from '../../base/core/inference.js'
import type { NodeCall } from '../../base/core/run.js'
import type { Condition, NodeSpec, ResultPath } from '../../base/core/workflow-package.js'
import { decodeValue } from '../../runtime/wire/values.js'
import { holds, holdsOfNothing, itemsOf } from './conditions.js'
import { constant, listOf } from './results.js'

export type StepDecision =
  /** Once, or once for each of `items`, of which there is at least one. */
  | { readonly kind: 'call'; readonly items: readonly unknown[] | undefined }
  | { readonly kind: 'skip'; readonly result: Payload | undefined }

/** What a node's `when`, `otherwise` and `map` make of the results that its parents have `given`. */
export function decideStep(
  { parents, when, otherwise, map }: NodeSpec,
  given: NodeCall['values'],
  givesBody: boolean,
): StepDecision {
  const resultFor = (path: ResultPath): Uint8Array | undefined =>
    given.find(([parent]) => parent === path.parent)?.[1]
  const isMet = (condition: Condition): boolean => {
    const result = resultFor(condition.path)
    return result ? holds(condition, decodeValue(result)) : holdsOfNothing(condition)
  }
  const list = map && resultFor(map)
  const hasNoInput = map ? list === undefined : parents.length > 0 && given.length === 0
  if (hasNoInput || (when !== undefined && !isMet(when)))
    return { kind: 'skip', result: otherwise && constant(otherwise.value, givesBody) }
  const items = list && itemsOf(decodeValue(list), map)
  if (items?.length === 0) return { kind: 'skip', result: listOf([], givesBody) }
  return { kind: 'call', items }
}
