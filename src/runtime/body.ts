import { urlEncodedType } from '../formats/forms.js'
import { checkNesting } from '../formats/nesting.js'
import { decodeUnicode } from '../formats/text.js'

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

/**
 * UTF-8 is tried before a named charset, since clients that name Latin-1 often send UTF-8. Its result
 * does not count if it has NULs, as unmarked UTF-16 would give.
 */
function decodeCharacters(bytes: Uint8Array, contentType: string): string | undefined {
  const text = decodeUnicode(bytes)
  if (text !== undefined && !text.includes('\0')) return text
  const charset = /;\s*charset="?([\w-]+)/i.exec(contentType)?.[1]
  if (charset === undefined || (text !== undefined && !/^utf-16/i.test(charset))) return text
  try {
    return new TextDecoder(charset, { fatal: true }).decode(bytes)
  } catch {
    return text
  }
}
