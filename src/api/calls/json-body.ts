import { badRequest, throwIf } from '../../base/core/errors.js'
import { isRecord } from '../../base/core/records.js'
import { decodeTextBody } from '../../base/formats/body.js'
import { requireJson } from '../../base/formats/json-errors.js'
import type { Exchange } from '../http/exchange.js'

const [comma, bracket, brace] = Buffer.from(',[{')

/** For a route that must look inside the body, whatever its media type. An empty one is `{}`. */
export function readJsonObject(body: Uint8Array, exchange: Exchange): Record<string, unknown> {
  reserveJson(body, exchange)
  const text = decodeTextBody(body, exchange.raw.headers['content-type'])
  const value = requireJson(text.trim() || '{}')
  if (isRecord(value)) return value
  throw badRequest('The body must be a JSON object.')
}

/** While it is parsed, a list of empty objects takes forty times its text. */
export function reserveJson(json: Uint8Array, { reservation }: Exchange): void {
  let bytes = json.length
  for (let at = 0; at < json.length; at++) {
    const byte = json[at]
    if (byte === comma) bytes += 8
    else if (byte === bracket || byte === brace) bytes += 112
  }
  throwIf(reservation.reserveParsed(bytes))
}
