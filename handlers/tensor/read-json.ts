import { badRequest } from '../../src/formats/bad-request.js'
import { requireJson } from '../../src/formats/json.js'
import { decodeCharacters } from '../../src/formats/text.js'

/** Parses text or bytes, whatever content type they came with. Anything else is parsed already. */
export function asJson(source: unknown, charset?: string): unknown {
  if (typeof source === 'string') return requireJson(source)
  if (!Buffer.isBuffer(source)) return source
  const text = decodeCharacters(source, charset)
  if (text !== undefined) return requireJson(text)
  throw badRequest(
    'The body must be JSON, but it is not Unicode text. This model takes raw tensors; to send it pictures, serve it with an image handler, such as --handler image_classifier.',
  )
}
