// What a text model's response may look like, whatever handler gave it.

import { isRecord } from '../../base/core/collections.js'
import { badRequest } from '../../base/core/errors.js'
import type { InferenceRequest, Payload } from '../../base/core/inference.js'
import { parsePythonJson, textOf } from '../../base/formats/body.js'
import type { truncationFields } from '../../base/formats/client-fields.js'
import type { Fields } from '../../base/formats/fields.js'
import type { Listing } from '../../serving/catalog.js'

/**
 * The fields that carry a request's `options` to the model. A built-in handler applies them, and adds
 * its count of tokens. Any other would take them for inputs, so they are rejected.
 */
export function fieldsFor(
  { target, servable }: Listing,
  {
    truncate,
    truncation_direction,
    ...own
  }: Fields<typeof truncationFields> & Record<string, unknown>,
): InferenceRequest['fields'] {
  const isModel = target.kind === 'model'
  const cut = { truncate, truncation_direction }
  if (servable.first.builtInHandler) return { ...cut, ...own, ...(isModel && { usage: 'true' }) }
  // A workflow hands the cut to its nodes. To a model, "truncate" only permits a cut.
  const direction = isModel && truncation_direction === 'left' ? { truncation_direction } : {}
  const [unusable] =
    Object.entries({ ...own, ...direction }).find(([, it]) => it !== undefined) ?? []
  if (unusable === undefined) return isModel ? undefined : cut
  throw badRequest(
    `"${unusable}" is for built-in handlers, and ${target.name} reads requests with one of its own. Leave it out.`,
  )
}

/** `tokens` is 0 if the handler does not say. */
export function readResult(payload: Payload): { readonly value: unknown; readonly tokens: number } {
  try {
    const value = parsePythonJson(textOf(payload))
    return isRecord(value) && typeof value.tokens === 'number' && 'result' in value
      ? { value: value.result, tokens: value.tokens }
      : { value, tokens: 0 }
  } catch {
    return { value: undefined, tokens: 0 }
  }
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
