import type { Condition, ResultPath } from '../core/workflow-package.js'

/** Undefined if the path leads nowhere. */
export function follow(result: unknown, { steps }: ResultPath): unknown {
  let value = result
  for (const step of steps) {
    if (value instanceof Map) value = value.get(step)
    // Unlike a list's, the length of bytes or of a typed array is not its own property.
    else if (step === 'length' && ArrayBuffer.isView(value)) value = Reflect.get(value, step)
    else if (value === undefined || value === null || !Object.hasOwn(Object(value), step))
      return undefined
    else value = Reflect.get(Object(value), step)
  }
  return value
}

/** Throws if an order is asked of values that have none, rather than take a branch by accident. */
export function holds(condition: Condition, found: unknown): boolean {
  if (!('value' in condition)) return isPresent(found) === (condition.test === 'present')
  const actual = typeof found === 'bigint' ? Number(found) : (found ?? null)
  const { test, value } = condition
  if (test === '==' || test === '!=') return (actual === value) === (test === '==')
  if (actual === null) return false
  if (!isOrdered(actual) || !isOrdered(value) || typeof actual !== typeof value) {
    throw new Error(
      `when: ${condition.path.text} is ${kindOf(actual)}, which has no order with ${JSON.stringify(value)}.`,
    )
  }
  return { '<': actual < value, '<=': actual <= value, '>': actual > value, '>=': actual >= value }[
    test
  ]
}

export function itemsOf(found: unknown, path: ResultPath): unknown[] {
  if (Array.isArray(found)) return found
  if (ArrayBuffer.isView(found) && !Buffer.isBuffer(found)) return Array.from(found as Float32Array)
  throw new Error(`map: ${path.text} is ${kindOf(found)}, not a list.`)
}

function isPresent(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return Boolean(value)
  if (value instanceof Map || value instanceof Set) return value.size > 0
  if (ArrayBuffer.isView(value)) return value.byteLength > 0
  return (Array.isArray(value) ? value : Object.keys(value)).length > 0
}

function isOrdered(value: unknown): value is number | string {
  return typeof value === 'number' || typeof value === 'string'
}

function kindOf(value: unknown): string {
  if (value === undefined || value === null) return 'missing'
  if (Buffer.isBuffer(value)) return 'bytes'
  if (Array.isArray(value)) return 'a list'
  return typeof value === 'object' ? 'an object' : `a ${typeof value}`
}
