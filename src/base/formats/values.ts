import { ServeError } from '../core/errors.js'
import { isRecord } from '../core/records.js'
import type { Schema } from '../core/schema.js'

/** Reads one setting's value, from text or from parsed YAML or JSON. */
export interface ValueType<Value> {
  /** Completes "must be ...". */
  readonly expected: string
  /** Of the plain way to write it in JSON. */
  readonly schema?: Schema
  /** Undefined if the value is not of this type. */
  parse(raw: unknown): Value | undefined
}

/** Something about the config that its author should hear once. */
export interface Note {
  readonly level: 'info' | 'warn'
  readonly message: string
}

export function readValue<Value>(
  type: ValueType<Value>,
  raw: unknown,
  key: string,
  origin: string,
  isSecret = false,
): Value {
  const value = type.parse(raw)
  if (value !== undefined) return value
  const given = isSecret ? '' : `, not ${JSON.stringify(raw)}`
  throw new ServeError('INVALID_CONFIG', `${origin}: ${key} must be ${type.expected}${given}`)
}

export function unquote(value: string): string {
  return value.trim().replace(/^(["'])(.*)\1$/s, '$2')
}

/** `String` would throw on a YAML map that has a key named toString. */
function asText(raw: unknown): string {
  return typeof raw === 'object' && raw !== null ? JSON.stringify(raw) : String(raw)
}

function toNumber(raw: unknown): number {
  if (typeof raw === 'number') return raw
  const digits = typeof raw === 'string' ? unquote(raw).replace(/(?<=\d)_(?=\d)/g, '') : ''
  return /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i.test(digits) ? Number(digits) : Number.NaN
}

function numberType(
  expected: string,
  type: 'integer' | 'number',
  minimum: number,
  maximum: number,
  isValid: (value: number) => boolean = Number.isFinite,
): ValueType<number> {
  return {
    expected,
    schema: {
      type,
      ...(Number.isFinite(minimum) && { minimum }),
      ...(Number.isFinite(maximum) && { maximum }),
    },
    parse(raw) {
      const value = toNumber(raw)
      return isValid(value) && value >= minimum && value <= maximum ? value : undefined
    },
  }
}

export function wholeNumber(minimum: number, maximum = Infinity): ValueType<number> {
  const least = Number.isFinite(minimum) ? `, ${minimum} or more` : ''
  const most = Number.isFinite(maximum) ? `, and at most ${maximum}` : ''
  return numberType(`a whole number${least}${most}`, 'integer', minimum, maximum, Number.isInteger)
}

export function numberFrom(least = -Infinity, most = Infinity): ValueType<number> {
  const upTo = Number.isFinite(most) ? ` from ${least} to ${most}` : `, ${least} or more`
  return numberType(`a number${Number.isFinite(least) ? upTo : ''}`, 'number', least, most)
}

export function duration(unit: string, { zero = false } = {}): ValueType<number> {
  const expected = `a number of ${unit}, ${zero ? '0 or more' : 'more than 0'}`
  const isValid = (value: number): boolean => Number.isFinite(value) && (zero || value > 0)
  return numberType(expected, 'number', 0, Infinity, isValid)
}

export const text: ValueType<string> = {
  expected: 'text',
  schema: { type: 'string' },
  parse: (raw) => (typeof raw === 'string' ? unquote(raw) : undefined),
}

export function matching(pattern: RegExp, expected: string): ValueType<string> {
  return {
    expected,
    schema: { type: 'string' },
    parse(raw) {
      const value = text.parse(raw)
      return value !== undefined && pattern.test(value) ? value : undefined
    },
  }
}

export const accessKey = matching(
  /^[!-~]{16,}$/,
  'a key of 16 or more ASCII characters with no spaces, as "openssl rand -hex 24" makes',
)

export const databaseUrl: ValueType<string> = {
  expected:
    'a URL such as postgres://USER:PASSWORD@HOST/DATABASE, with signs in the password percent-encoded',
  parse(raw) {
    const url = text.parse(raw) ?? ''
    // With a socket in its query, it has a user but no host. It may have several hosts too.
    const withOneHost = url
      .replace(/@([/?]|$)/, '@host$1')
      .replace(/(:\d+|\]),[^/?@]*(?=[/?]|$)/, '$1')
    return /^postgres(ql)?:\/\//.test(url) && URL.canParse(withOneHost) ? url : undefined
  },
}

export const headerWord = matching(/^[!-~]+$/, 'ASCII text with no spaces')

export function oneOf<const Choice extends string>(choices: readonly Choice[]): ValueType<Choice> {
  return {
    expected: `one of ${choices.join(', ')}`,
    schema: { type: 'string', enum: choices },
    parse: (raw) => choices.find((choice) => choice === unquote(asText(raw)).toLowerCase()),
  }
}

export const trueOrFalse: ValueType<boolean> = {
  expected: 'true or false',
  schema: { type: 'boolean' },
  parse(raw) {
    const word = oneOf(['true', 'false']).parse(raw)
    return word === undefined ? undefined : word === 'true'
  },
}

/** `"a,b"` loses its quotes, and `"a","b"` keeps them for its items. */
function unquoteList(list: string): string {
  return list.trim().replace(/^"([^"]*)"$|^'([^']*)'$/, '$1$2')
}

/** A YAML list, a comma list or a lone item. */
export function listOf<Item>(type: ValueType<Item>): ValueType<readonly Item[]> {
  return {
    expected: `a list in which each item is ${type.expected}`,
    schema: { type: 'array', items: type.schema ?? {} },
    parse(raw) {
      if (isRecord(raw)) return undefined
      const parts: unknown[] = Array.isArray(raw) ? raw : unquoteList(asText(raw)).split(',')
      const items = parts.filter((part) => asText(part).trim() !== '').map(type.parse)
      return items.length > 0 && items.every((item) => item !== undefined) ? items : undefined
    },
  }
}

/** A regular expression that must match all of a text. */
export function wholePattern(flags: string): ValueType<RegExp> {
  return {
    expected: 'a regular expression',
    parse(raw) {
      try {
        return new RegExp(`^(?:${String(raw).trim()})$`, flags)
      } catch {
        return undefined
      }
    },
  }
}
