// Parses URL-encoded forms.
import { badRequest } from '../core/errors.js'
import { asBuffer, decodeUnicode, markedCharset } from './body.js'
import { quoted } from './messages.js'

export interface FormPart {
  readonly name: string
  readonly bytes: Buffer
  /** Set for an uploaded file; a plain field has none. */
  readonly fileType?: string
  readonly charset?: string
}

/** Each name with its value, or with the list of them if it is repeated. */
export function groupByName(
  pairs: readonly (readonly [string, unknown])[],
): Record<string, unknown> {
  const lists = new Map<string, unknown[]>()
  for (const [name, value] of pairs) lists.get(name)?.push(value) ?? lists.set(name, [value])
  return Object.fromEntries([...lists].map(([name, all]) => [name, all.length > 1 ? all : all[0]]))
}

// `curl -d` gives the form type to whatever was typed, so a parser of forms alone would cut a text
// at "&" and lose its plus signs. The Python worker's forms.py has the same rules.

const maxFields = 10_000
const notInName = String.raw`\0- "{}<>?=`
const firstField = new RegExp(`^[^${notInName}]*=`)
const nextField = new RegExp(`&(?=[^${notInName}&]*=)`)
/** No encoder leaves these as they are. */
const typedByHand = /[\t\n\r "]/

/** Whether it starts as a form does, with a name and an equals sign. */
export function isUrlEncodedForm(body: Uint8Array): boolean {
  return firstField.test(asSent(body).toString('latin1', 0, 4096))
}

/** Values stay bytes, because clients send whole images this way. Throws if there are too many. */
export function parseUrlEncoded(body: Uint8Array, charset?: string): FormPart[] {
  const text = asSent(body).toString('latin1')
  if (text.split('&', maxFields + 1).length > maxFields) {
    throw badRequest(
      `The form has more than ${maxFields} fields, which is the limit. Send the values as JSON. If the body is not a form, give it its own Content-Type.`,
    )
  }
  return pairsIn(text).map((pair) => {
    const split = pair.includes('=') ? pair.indexOf('=') : pair.length
    const name = percentDecode(pair.slice(0, split)).toString()
    return { name, bytes: bytesOf(name, pair.slice(split + 1)), charset }
  })
}

/** In a value typed by hand, "&" ends it only before the next name, and not within a URL. */
function pairsIn(text: string): string[] {
  const pairs: string[] = []
  let isInUrl = false
  for (const piece of text.split(nextField)) {
    const isTyped = typedByHand.test(piece)
    if (isInUrl) pairs.push(`${pairs.pop()}&${piece}`)
    else if (isTyped) pairs.push(piece)
    else pairs.push(...piece.split('&').filter(Boolean))
    if (isTyped) isInUrl = /\?[^\t\n\r ?=]+=[^\t\n\r "]*$/.test(piece.slice(-1000))
  }
  return pairs
}

function bytesOf(name: string, value: string): Buffer {
  if (!typedByHand.test(value)) return percentDecode(value)
  const [escaped] = /%[\da-f]{2}/i.exec(value) ?? []
  if (escaped === undefined) return Buffer.from(value, 'latin1')
  throw badRequest(
    `The form field ${quoted(name)} has spaces or quotes that are not encoded, so it is unclear whether ${escaped} is. Encode all of it, as curl --data-urlencode does, or send it as text/plain.`,
  )
}

/** A form that was saved as a file may have gained a byte order mark and a last line end. */
function asSent(body: Uint8Array): Buffer {
  const text = markedCharset(body) === undefined ? undefined : decodeUnicode(body)
  const bytes = text === undefined ? asBuffer(body) : Buffer.from(text)
  let end = bytes.length
  while (bytes[end - 1] === 0x0a || bytes[end - 1] === 0x0d) end--
  return bytes.subarray(0, end)
}

const [percent, plus, space] = [0x25, 0x2b, 0x20]
const hexDigits = Int8Array.from({ length: 256 }, (_, byte) =>
  '0123456789abcdef'.indexOf(String.fromCharCode(byte).toLowerCase()),
)

/** `URLSearchParams` would replace the bytes that are not UTF-8. */
function percentDecode(text: string): Buffer {
  const digitAt = (at: number): number => hexDigits[text.charCodeAt(at)] ?? -1
  const decoded = Buffer.alloc(text.length)
  let length = 0
  for (let at = 0; at < text.length; at++) {
    const byte = text.charCodeAt(at)
    if (byte === percent && digitAt(at + 1) >= 0 && digitAt(at + 2) >= 0) {
      decoded[length++] = digitAt(++at) * 16 + digitAt(++at)
    } else {
      decoded[length++] = byte === plus ? space : byte
    }
  }
  return decoded.subarray(0, length)
}
