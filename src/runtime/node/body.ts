import { decodeCharacters, parseRequestJson, urlEncodedType } from '../../base/formats/body.js'

/** Undefined if the bytes should stay bytes. `source` names them in a rejection. */
export function decodeBody(
  bytes: Uint8Array,
  mediaType: string,
  charset?: string,
  source?: string,
): unknown {
  if (mediaType.startsWith('text')) return decodeCharacters(bytes, charset, source)
  const isDeclaredJson = mediaType === 'application/json' || mediaType.endsWith('+json')
  // These two are what curl -T and curl -d send when nobody chose a type.
  if (!isDeclaredJson && mediaType !== '' && mediaType !== urlEncodedType) return undefined
  const text = decodeCharacters(bytes, charset, source)
  if (text === undefined || !(isDeclaredJson || /^\s*[[{]/.test(text))) return undefined
  try {
    return parseRequestJson(text)
  } catch (error) {
    if (error instanceof SyntaxError) return undefined
    throw error
  }
}
