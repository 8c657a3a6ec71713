import { badRequest } from '../core/errors.js'
import { jsonFault } from './json-fault.js'
import { checkNesting } from './nesting.js'
import { repeatedKeyIn } from './repeated-keys.js'

/**
 * JSON for results. Unlike `JSON.stringify`, it keeps every digit of a BigInt, writes typed arrays
 * as lists and Maps as objects in order, and writes NaN and the infinities as strings, not null.
 */
export function toJson(value: unknown): string {
  return write(value, 0) ?? 'null'
}

const deepestNesting = 1000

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
  if (depth > deepestNesting)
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
    `The JSON has the key ${JSON.stringify(key.slice(0, 80))} twice. Give it once, with a list if it has several values.`,
  )
}

/** As `parseRequestJson`, for a body that must be JSON. `advice` ends the refusal. */
export function requireJson(text: string, advice = ''): unknown {
  try {
    return parseRequestJson(text)
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error
    throw badRequest(`The body is not valid JSON: ${jsonFault(text, error)}${advice}`)
  }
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
    survey(parsed.value, parsed)
    return parsed
  }
  survey(parsed.value, parsed)
  if (parsed.mayBeRounded) parsed.value = parseExactly(text)
  return parsed
}

function survey(value: unknown, parsed: Parsed): void {
  if (typeof value === 'number') {
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER) parsed.mayBeRounded = true
  } else if (Array.isArray(value)) {
    for (let i = 0; i < value.length; i++) {
      const item: unknown = value[i]
      // A call for each number of a tensor would take a fifth as long as the parsing.
      if (typeof item !== 'number' || Math.abs(item) > Number.MAX_SAFE_INTEGER) survey(item, parsed)
    }
  } else if (typeof value === 'object') {
    for (const key in value) {
      parsed.keys++
      survey((value as Record<string, unknown>)[key], parsed)
    }
  }
}

const stringsAndNumbers = /"[^"\\]*(?:\\.[^"\\]*)*"?|NaN|-?Infinity|-?\d[\d.eE+-]*/g

/** Making a BigInt takes more than linear time. Python has the same limit. */
const mostDigits = 4300

function parseExactly(text: string): unknown {
  // Each such number becomes a string with a mark that no real one has.
  const mark = `${Math.random()}`
  const quoted = text.replace(stringsAndNumbers, (token) => {
    const [, special] = /^(NaN|-?Infinity|-?[1-9]\d{15,})(?:\.0+)?$/.exec(token) ?? []
    if (special === undefined) return token
    if (special.length <= mostDigits) return `"${mark}${special}"`
    throw badRequest(`The JSON has an integer of over ${mostDigits} digits. Put it in quotes.`)
  })
  return JSON.parse(quoted, (_, value: unknown) => {
    if (typeof value !== 'string' || !value.startsWith(mark)) return value
    const token = value.slice(mark.length)
    return /\d/.test(token) && !Number.isSafeInteger(Number(token)) ? BigInt(token) : Number(token)
  })
}
