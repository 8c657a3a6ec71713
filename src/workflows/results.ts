// Builds results out of other results. Those that make up the answer are HTTP bodies; the rest are values.
import type { Payload } from '../core/inference.js'
import { toJson } from '../formats/json.js'
import { jsonType, toJsonText } from '../formats/payload.js'
import { asValue, encodeList, encodeValue, valueType } from '../wire/values.js'

export type End = readonly [name: string, result: Payload | undefined]

export function constant(value: unknown, isBody: boolean): Payload {
  return isBody
    ? { contentType: jsonType, data: toJson(value) }
    : { contentType: valueType, data: encodeValue(value) }
}

export function listOf(items: readonly Payload[], isBody: boolean): Payload {
  if (isBody) return { contentType: jsonType, data: `[${items.map(toJsonText).join(',')}]` }
  return { contentType: valueType, data: encodeList(items.map(asValue)) }
}

/** One end node's result as it is, or an object of several by name, without those that were skipped. */
export function answerFrom(ends: readonly End[]): Payload {
  if (ends.length === 1) {
    const only = ends[0]?.[1] ?? constant(null, true)
    // TorchServe labels whatever a Python node gives as JSON.
    return only.head === undefined ? only : { contentType: jsonType, data: only.data }
  }
  const members = ends.flatMap(([name, result]) =>
    result ? [`${JSON.stringify(name)}:${toJsonText(result)}`] : [],
  )
  return { contentType: jsonType, data: `{${members.join(',')}}` }
}
