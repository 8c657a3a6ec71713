import { deepFreeze } from '../core/records.js'
import type { NodeSpec } from '../core/workflow-package.js'
import { type Keys, wrongValue } from './entries.js'
import { Expression } from './expressions.js'
import { problemAt } from './problem.js'
import type { Entry } from './spec-value.js'

export const flowKeys = ['when', 'otherwise', 'map'] as const

/** Whether a node is called, and how often. */
export function readFlow(
  name: string,
  keys: Keys,
  parents: readonly string[],
): Pick<NodeSpec, (typeof flowKeys)[number]> {
  const [when, otherwise, map] = flowKeys.map((key) => keys.get(key))
  const given = when ?? otherwise ?? map
  if (given !== undefined && parents.length === 0) {
    throw problemAt(
      given.origin,
      `${given.key} needs a parent's result, and ${name} is the start node`,
      'Put a function node before it.',
    )
  }
  if (otherwise !== undefined && when === undefined) {
    const fix = `Add a when to ${name}, or remove otherwise.`
    throw problemAt(otherwise.origin, 'otherwise has no effect without when', fix)
  }
  return {
    when: when && new Expression(when, parents).toCondition(),
    otherwise: otherwise && { value: readFallback(otherwise) },
    map: map && new Expression(map, parents).toPath(),
  }
}

/** Frozen, because every run that skips the node shares it. */
function readFallback(entry: Entry): unknown {
  const { value } = entry
  if (value.kind !== 'blank' || value.text !== '') return deepFreeze(value.toData())
  throw wrongValue(entry, 'a value', 'Give one, such as [] or null, or remove the line.')
}
