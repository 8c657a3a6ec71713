// Builds results out of other results. An end node's are HTTP bodies; any other node's are values.
import type { Payload } from '../core/inference.js'
import { isRecord } from '../core/records.js'
import { toJson } from '../formats/json.js'
import { asBuffer } from '../formats/text.js'
import { asValue, encodeList, encodeValue, valueType } from '../wire/values.js'

const jsonType = 'application/json'

export function constant(value: unknown, isEnd: boolean): Payload {
  return isEnd
    ? { contentType: jsonType, data: toJson(value) }
    : { contentType: valueType, data: encodeValue(value) }
}

export function listOf(items: readonly Payload[], isEnd: boolean): Payload {
  if (isEnd) return { contentType: jsonType, data: `[${items.map(toJsonText).join(',')}]` }
  return { contentType: valueType, data: encodeList(items.map(asValue)) }
}

/** One end node's result as it is, or an object of several by name, without those that were skipped. */
export function answerFrom(
  ends: readonly (readonly [name: string, result: Payload | undefined])[],
): Payload {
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

function toJsonText({ contentType, data, head }: Payload): string {
  const isText = typeof data === 'string' || contentType.startsWith('text/')
  const text = (): string => (typeof data === 'string' ? data : asBuffer(data).toString())
  // Python nodes often write their own JSON, as text or as bytes.
  if (contentType === jsonType || (head !== undefined && isJsonObject(text()))) return text()
  return isText ? JSON.stringify(text()) : `"${asBuffer(data).toString('base64')}"`
}

function isJsonObject(text: string): boolean {
  try {
    return isRecord(JSON.parse(text))
  } catch {
    return false
  }
}
