import { urlEncodedType } from '../formats/forms.js'
import { checkNesting } from '../formats/nesting.js'
import { decodeCharacters } from '../formats/text.js'

/** Undefined if the bytes should stay bytes. */
export function decodeBody(bytes: Uint8Array, mediaType: string, contentType = ''): unknown {
  if (mediaType.startsWith('text')) return decodeCharacters(bytes, contentType)
  const isDeclaredJson = mediaType === 'application/json' || mediaType.endsWith('+json')
  // These two are what curl -T and curl -d send when nobody chose a type.
  if (!isDeclaredJson && mediaType !== '' && mediaType !== urlEncodedType) return undefined
  const text = decodeCharacters(bytes, contentType)
  if (text === undefined || !(isDeclaredJson || /^\s*[[{]/.test(text))) return undefined
  checkNesting(text)
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}
