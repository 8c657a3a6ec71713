import { toJson } from '../../base/formats/body.js'
import { jsonType } from '../../base/formats/payload.js'
import type { Item } from '../../serving/list-requests.js'

export function textItem(text: string): Item {
  return { contentType: 'text/plain; charset=utf-8', body: Buffer.from(text) }
}

export function jsonItem(value: unknown): Item {
  return { contentType: jsonType, body: Buffer.from(toJson(value)) }
}
