import type { Headers } from '../../core/inference.js'
import { isRecord } from '../../core/records.js'
import { badRequest } from '../../formats/bad-request.js'
import { requireJson } from '../../formats/json.js'
import { decodeTextBody } from '../../formats/text.js'

/** For a route that must look inside the body, whatever its media type. An empty one is `{}`. */
export function readJsonObject(body: Uint8Array, headers: Headers): Record<string, unknown> {
  const value = requireJson(decodeTextBody(body, headers['content-type']).trim() || '{}')
  if (isRecord(value)) return value
  throw badRequest('The body must be a JSON object.')
}
