// A handler's encoded result, read as text or as JSON.
import type { Payload } from '../core/inference.js'
import { isRecord, parseJsonOr } from '../core/records.js'
import { asBuffer, jsonType } from './body.js'

export function textOf({ data }: Payload): string {
  return typeof data === 'string' ? data : asBuffer(data).toString()
}

/** A result as part of a JSON document: text becomes a string, and bytes their base64. */
export function toJsonText(payload: Payload): string {
  const { contentType, data, head } = payload
  // Python handlers often write their own JSON, as text or as bytes.
  if (contentType === jsonType || (head !== undefined && jsonObjectIn(payload) !== undefined))
    return textOf(payload)
  const isText = typeof data === 'string' || contentType.startsWith('text/')
  return isText ? JSON.stringify(textOf(payload)) : `"${asBuffer(data).toString('base64')}"`
}

/** Undefined if it holds anything else. */
export function jsonObjectIn(payload: Payload): Record<string, unknown> | undefined {
  const value = parseJsonOr(textOf(payload), undefined)
  return isRecord(value) ? value : undefined
}
