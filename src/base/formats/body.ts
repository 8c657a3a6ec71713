// Request and response bodies: their Content-Type, their text and their JSON.

import { isAscii, isUtf8 } from 'node:buffer'
import { MIMEType } from 'node:util'
import { isRecord, parseJsonOr } from '../core/collections.js'
import { badRequest } from '../core/errors.js'
import type { Payload } from '../core/inference.js'
import { quoted } from './messages.js'

export const jsonType = 'application/json'
export const urlEncodedType = 'application/x-www-form-urlencoded'
export const multipartType = 'multipart/form-data'

/** Not by `MIMEType`, which throws for a header that is empty or malformed. */
export function mediaTypeOf(contentType: string | string[] | undefined): string {
  if (typeof contentType !== 'string') return ''
  const end = contentType.indexOf(';')
  return (end === -1 ? contentType : contentType.slice(0, end)).trim().toLowerCase()
}

/** Of a Content-Type or a Content-Disposition, whatever stands before them. */
export function headerParameters(header: string): MIMEType['params'] {
  return new MIMEType(`any/type${header.replace(/^[^;]*/, '')}`).params
}

/** In lower case. `binary` is what `file --mime` writes for no charset. */
export function charsetOf(contentType: unknown): string | undefined {
  const header = String(contentType)
  if (!header.includes(';')) return undefined
  // People type spaces around "=" and single quotes, and RFC 2045 lets a comment follow the name.
  const value = headerParameters(header.replace(/(?<=charset)\s+/i, '')).get('charset')
  const named = value?.match(/[^\s"']+/)?.[0].toLowerCase()
  return named === 'binary' ? undefined : named
}

/** Whether the type itself tells a server that each line is a record. */
export function isLineType(type: string | undefined): boolean {
  return /^(application\/(x-)?(jsonlines|jsonl|ndjson)|text\/csv)\s*(;|$)/i.test(type ?? '')
}

/** The charset that a byte order mark at the start stands for. */
export function markedCharset(bytes: Uint8Array): string | undefined {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return 'utf-16le'
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return 'utf-16be'
  return bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? 'utf-8' : undefined
}

/**
 * Decodes UTF-8, or UTF-16 that has a byte order mark. Undefined if the bytes are neither.
 * `TextDecoder` can reject invalid bytes, where iconv-lite would replace them.
 */
export function decodeUnicode(bytes: Uint8Array): string | undefined {
  const marked = markedCharset(bytes)
  if (marked === undefined) return isUtf8(bytes) ? asBuffer(bytes).toString() : undefined
  try {
    return new TextDecoder(marked, { fatal: true }).decode(bytes)
  } catch {
    return undefined
  }
}

/**
 * Decodes by the declared charset, and rejects bytes that are not valid in it. With none, it is
 * `decodeUnicode`. `source` starts the error.
 */
export function decodeCharacters(
  bytes: Uint8Array,
  charset: string | undefined,
  source = 'The body',
): string | undefined {
  if (charset === undefined || (charset === 'utf-8' && isUtf8(bytes))) return decodeUnicode(bytes)
  return charsetDecoder(charset, bytes, source)(bytes, true)
}

/** Decodes a text piece by piece. `start` is its first piece. */
export function charsetDecoder(
  charset: string,
  start: Uint8Array,
  source: string,
): (bytes: Uint8Array, isLast: boolean) => string {
  const marked = markedCharset(start)
  const invalid = (): Error =>
    badRequest(
      `${source} is not valid ${charset}, which its Content-Type names. Name its true charset.`,
    )
  // Only the mark gives the byte order of plain "utf-16".
  const decoder = decoderFor(charset === 'utf-16' && marked === 'utf-16be' ? marked : charset)
  if (marked !== undefined && marked !== decoder.encoding) throw invalid()
  return (bytes, isLast) => {
    let text: string
    try {
      // Unless it streams, some versions of Node read Windows-1252 as Latin-1, and lose € and “ ”.
      text = decoder.decode(bytes, { stream: true }) + (isLast ? decoder.decode() : '')
    } catch {
      throw invalid()
    }
    // The decoder takes ASCII for Windows-1252, and gives a control for a byte that has no letter.
    if (charset.endsWith('ascii') && !isAscii(bytes)) throw invalid()
    if (!decoder.encoding.startsWith('utf-') && /[\x80-\x9f]/.test(text)) throw invalid()
    return text
  }
}

function decoderFor(charset: string): InstanceType<typeof TextDecoder> {
  try {
    return new TextDecoder(charset, { fatal: true })
  } catch {
    throw badRequest(`The charset ${quoted(charset)} is unknown. Send UTF-8.`)
  }
}

/** As `decodeCharacters`, for a body that must be text. */
export function decodeTextBody(bytes: Uint8Array, contentType: unknown): string {
  const text = decodeCharacters(bytes, charsetOf(contentType))
  if (text !== undefined) return text
  throw badRequest(
    'The body is not UTF-8 text. Convert it, or name its charset in the Content-Type, as in "; charset=windows-1252".',
  )
}

/** A Buffer over the same memory. */
export function asBuffer(bytes: ArrayBufferView): Buffer {
  if (Buffer.isBuffer(bytes)) return bytes
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)
}

/**
 * JSON for results. Unlike `JSON.stringify`, it keeps every digit of a BigInt, writes typed arrays
 * as lists and Maps as objects in order, and writes NaN and the infinities as strings, not null.
 */
export function toJson(value: unknown): string {
  return write(value, 0) ?? 'null'
}

const maxResultDepth = 1000

function write(value: unknown, depth: number): string | undefined {
  switch (typeof value) {
    case 'number':
      return Number.isFinite(value) ? `${value}` : `"${value}"`
    case 'bigint':
      return `${value}`
    case 'object':
      return value === null ? 'null' : writeObject(value, depth + 1)
    default:
      return JSON.stringify(value)
  }
}

function writeObject(value: object, depth: number): string | undefined {
  if (depth > maxResultDepth)
    throw new Error('The result refers to itself, or is nested too deeply.')
  if (Array.isArray(value)) return writeList(value, depth)
  if (ArrayBuffer.isView(value) || value instanceof Set) {
    return Symbol.iterator in value
      ? writeList(Array.from(value as Iterable<unknown>), depth)
      : '{}'
  }
  if ('toJSON' in value && typeof value.toJSON === 'function') return write(value.toJSON(), depth)
  let members = ''
  for (const [key, item] of value instanceof Map ? value : Object.entries(value)) {
    const json = write(item, depth)
    if (json !== undefined) members += `${members && ','}${JSON.stringify(String(key))}:${json}`
  }
  return `{${members}}`
}

function writeList(items: readonly unknown[], depth: number): string {
  if (items.every(Number.isFinite)) return JSON.stringify(items)
  let json = ''
  for (const item of items) json += `${json && ','}${write(item, depth) ?? 'null'}`
  return `[${json}]`
}

/**
 * As `JSON.parse`, but an integer that a double would round is a BigInt, and NaN and the infinities
 * may stand bare, as Python writes them.
 */
export function parsePythonJson(text: string): unknown {
  return parseAndCount(text).value
}

/** A request's JSON, read as by `parsePythonJson`. Throws a SyntaxError for what is not JSON. */
export function parseRequestJson(text: string): unknown {
  checkNesting(text)
  const { value, keys } = parseAndCount(text)
  // Each key has a colon, so the text needs a closer look only if it has more of those.
  let at = -1
  for (let colons = 0; colons <= keys; colons++) {
    at = text.indexOf(':', at + 1)
    if (at === -1) return value
  }
  const key = repeatedKeyIn(text)
  if (key === undefined) return value
  throw badRequest(
    `The JSON has the key ${quoted(key)} twice. Give it once, with a list if it has several values.`,
  )
}

/** Whether a text with no declared type is probably JSON: it starts as an object or a list does. */
export function startsAsJson(text: string): boolean {
  return /^\s*[[{]/.test(text)
}

interface Parsed {
  value: unknown
  keys: number
  mayBeRounded: boolean
}

/** A walk over the value takes a small part of the time that a search of the text would. */
function parseAndCount(text: string): Parsed {
  const parsed: Parsed = { value: undefined, keys: 0, mayBeRounded: false }
  try {
    parsed.value = JSON.parse(text)
  } catch (error) {
    if (!/NaN|Infinity/.test(text)) throw error
    parsed.value = parseExactly(text)
  }
  scan(parsed.value, parsed)
  if (parsed.mayBeRounded) parsed.value = parseExactly(text)
  return parsed
}

function scan(value: unknown, parsed: Parsed): void {
  if (typeof value === 'number') {
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER) parsed.mayBeRounded = true
  } else if (Array.isArray(value)) {
    for (let i = 0; i < value.length; i++) {
      const item: unknown = value[i]
      // A call for each number of a tensor would take a fifth as long as the parsing.
      if (typeof item !== 'number' || Math.abs(item) > Number.MAX_SAFE_INTEGER) scan(item, parsed)
    }
  } else if (typeof value === 'object') {
    for (const key in value) {
      parsed.keys++
      scan((value as Record<string, unknown>)[key], parsed)
    }
  }
}

const stringsAndNumbers = /"[^"\\]*(?:\\.[^"\\]*)*"?|NaN|-?Infinity|-?\d[\d.eE+-]*/g

/** Making a BigInt takes more than linear time. Python has the same limit. */
const maxDigits = 4300

/** lossless-json rejects the bare NaN and Infinity that Python writes. */
function parseExactly(text: string): unknown {
  // Each such number becomes a string with a mark that no real one has.
  const mark = `${Math.random()}`
  const quoted = text.replace(stringsAndNumbers, (token) => {
    const [, special] = /^(NaN|-?Infinity|-?[1-9]\d{15,})(?:\.0+)?$/.exec(token) ?? []
    if (special === undefined) return token
    if (special.length <= maxDigits) return `"${mark}${special}"`
    throw badRequest(`The JSON has an integer of over ${maxDigits} digits. Put it in quotes.`)
  })
  return JSON.parse(quoted, (_, value: unknown) => {
    if (typeof value !== 'string' || !value.startsWith(mark)) return value
    const token = value.slice(mark.length)
    return /\d/.test(token) && !Number.isSafeInteger(Number(token)) ? BigInt(token) : Number(token)
  })
}

/** Far below the depth at which code that walks a value runs out of stack. */
export const maxJsonDepth = 256

/** Rejects a JSON text that nests too deeply. Parsing it would take seconds to tell. */
export function checkNesting(json: string): void {
  if (json.length <= maxJsonDepth) return
  const nextQuote = finder(json, '"')
  const nextEscape = finder(json, '\\')
  const finders = [nextQuote, ...Array.from('[]{}', (bracket) => finder(json, bracket))]
  let depth = 0
  for (let from = 0; ; ) {
    let at = json.length
    for (const next of finders) at = Math.min(at, next(from))
    if (at === json.length) return
    from = at + 1
    if (json[at] === '"') {
      while (nextEscape(from) < nextQuote(from)) from = nextEscape(from) + 2
      from = nextQuote(from) + 1
    } else if (json[at] === ']' || json[at] === '}') {
      depth--
    } else if (++depth > maxJsonDepth) {
      throw badRequest(
        `The JSON is nested more than ${maxJsonDepth} levels deep, which is the limit. Flatten it.`,
      )
    }
  }
}

/**
 * Gives the next place of `character`, or the text's length, for a `from` that never decreases. A look
 * at every character would add half to the time that a tensor takes to parse.
 */
function finder(text: string, character: string): (from: number) => number {
  let at = -1
  return (from) => {
    if (at < from) at = text.indexOf(character, from)
    if (at === -1) at = text.length
    return at
  }
}

const token = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|[{}[\],]/g

interface Level {
  /** The text of each value so far, by its key. A list has none. */
  readonly values: Map<string, string>
  key?: string | undefined
  start: number
}

/** A key that one object of valid JSON gives twice, with two values. `JSON.parse` drops the first. */
export function repeatedKeyIn(json: string): string | undefined {
  const levels: Level[] = []
  for (const { 0: text, 1: colon, index } of json.matchAll(token)) {
    const level = levels.at(-1)
    if (text === '{' || text === '[') levels.push({ values: new Map(), start: index })
    else if (level !== undefined && colon !== undefined) {
      level.key = JSON.parse(text.slice(0, -colon.length))
      level.start = index + text.length
    } else if (text[0] !== '"') {
      if (level?.key !== undefined) {
        const value = json.slice(level.start, index).trim()
        if ((level.values.get(level.key) ?? value) !== value) return level.key
        level.values.set(level.key, value)
      }
      if (text !== ',') levels.pop()
    }
  }
  return undefined
}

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
