// What a text model's answer may look like, whatever handler gave it.
import type { Payload } from '../../core/inference.js'
import { isRecord } from '../../core/records.js'
import { parsePythonJson } from '../../formats/json.js'
import { textOf } from '../../formats/payload.js'
import type { Listing } from '../../service/catalog.js'

export interface Reading {
  readonly value: unknown
  /** 0 if the handler does not say. */
  readonly tokens: number
}

/** A built-in handler then adds its count of tokens. Any other would take the field for an input. */
export function usageFields({ target, callable }: Listing): Record<string, string> | undefined {
  return target.kind === 'model' && callable.first.builtInHandler ? { usage: 'true' } : undefined
}

export function readResult(answer: Payload): Reading {
  let value: unknown
  try {
    value = parsePythonJson(textOf(answer))
  } catch {
    return { value: undefined, tokens: 0 }
  }
  const isCounted = isRecord(value) && typeof value.tokens === 'number' && 'result' in value
  const { result = value, tokens = 0 } = isCounted
    ? (value as { result: unknown; tokens: number })
    : {}
  return { value: result, tokens }
}

/** Steps into lists of one, into objects with one member, and to a member with one of `names`. */
export function findWithin<Wanted>(
  value: unknown,
  names: readonly string[],
  isWanted: (value: unknown) => value is Wanted,
): Wanted | undefined {
  if (isWanted(value)) return value
  if (typeof value !== 'object' || value === null) return undefined
  const members = Object.entries(value)
  const next = members.length === 1 ? members[0] : members.find(([name]) => names.includes(name))
  return next && findWithin(next[1], names, isWanted)
}

export function isNumbers(value: unknown): value is number[] {
  return Array.isArray(value) && value.length > 0 && value.every(Number.isFinite)
}
