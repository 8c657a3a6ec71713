// Values as text: Python's str, repr and json.dumps.
import {
  asIndex,
  asText,
  compare,
  Dict,
  fail,
  isList,
  isTrue,
  isTuple,
  listOf,
  Markup,
  native,
  Sequence,
  textOf,
  Undefined,
  type Value,
  wrongType,
} from './values.js'

export function str(value: Value): string {
  return textOf(value) ?? (value instanceof Undefined ? '' : repr(value))
}

export function repr(value: Value): string {
  if (value === null) return 'None'
  if (typeof value === 'boolean') return value ? 'True' : 'False'
  if (typeof value === 'bigint') return String(value)
  if (typeof value === 'number') return floatText(value)
  if (typeof value === 'string') return quoted(value)
  if (value instanceof Markup) return `Markup(${quoted(value.text)})`
  if (value instanceof Undefined) return 'Undefined'
  if (isList(value)) return `[${value.map(repr).join(', ')}]`
  if (value instanceof Dict) {
    return `{${value.entries.map((entry) => entry.map(repr).join(': ')).join(', ')}}`
  }
  // For most of the rest, Python prints an address in memory.
  if (!(value instanceof Sequence) || value.type === 'range') wrongType('cannot print a', value)
  const items = value.items.map(repr).join(', ')
  if (value.type !== 'tuple') return `${value.type}([${items}])`
  return value.items.length === 1 ? `(${items},)` : `(${items})`
}

function floatText(value: number): string {
  if (!Number.isFinite(value)) return String(value).toLowerCase().replace('inity', '')
  if (value === 0) return Object.is(value, -0) ? '-0.0' : '0.0'
  const size = Math.abs(value)
  if (size < 1e-4 || size >= 1e16) return value.toExponential().replace(/(?<=e.)\d$/, '0$&')
  return Number.isInteger(value) ? `${value}.0` : String(value)
}

const shortEscapes: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t', '\\': '\\\\' }

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'"
  const inner = text.replace(/[\\\p{C}]|(?! )\p{Z}/gu, (it) => shortEscapes[it] ?? hexEscape(it))
  return quote + inner.replaceAll(quote, `\\${quote}`) + quote
}

export function hexEscape(character: string): string {
  const hex = (character.codePointAt(0) ?? 0).toString(16)
  if (hex.length <= 2) return `\\x${hex.padStart(2, '0')}`
  return hex.length <= 4 ? `\\u${hex.padStart(4, '0')}` : `\\U${hex.padStart(8, '0')}`
}

const entities: Record<string, string> = {
  '&': 'amp',
  '<': 'lt',
  '>': 'gt',
  '"': '#34',
  "'": '#39',
}

export function escapeHtml(value: Value): string {
  if (value instanceof Markup) return value.text
  return str(value).replace(/[&<>"']/g, (it) => `&${entities[it]};`)
}

/** An indent is a text, or a number of spaces. */
export const marginOf = (indent: Value): string =>
  typeof indent === 'string' ? indent : ' '.repeat(Math.max(0, asIndex(indent)))

/** transformers' own, which unlike Jinja's neither sorts keys nor escapes HTML. */
export const toJson = native(
  'x ensure_ascii indent separators sort_keys',
  (root, isAscii = false, indent = null, separators = null, sortsKeys = false) => {
    const step = indent === null ? '' : marginOf(indent)
    const fallback = [indent === null ? ', ' : ',', ': ']
    const [comma, colon] = separators === null ? fallback : listOf(separators).map(asText)
    const quote = (text: string): string =>
      isTrue(isAscii)
        ? JSON.stringify(text).replace(
            /[^ -~]/g,
            (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
          )
        : JSON.stringify(text)

    function write(value: Value, margin: string): string {
      const inner = margin + step
      const wrap = (open: string, items: string[], close: string): string =>
        items.length === 0
          ? open + close
          : open + inner + items.join(comma + inner) + margin + close
      if (isList(value) || isTuple(value)) {
        const items = listOf(value).map((item) => write(item, inner))
        return wrap('[', items, ']')
      }
      if (!(value instanceof Dict)) {
        return textOf(value) === undefined ? jsonScalar(value) : quote(asText(value))
      }
      const { entries } = value
      if (isTrue(sortsKeys)) entries.sort(([one], [other]) => compare(one, other))
      const members = entries.map(
        ([key, item]) => quote(textOf(key) ?? jsonScalar(key)) + colon + write(item, inner),
      )
      return wrap('{', members, '}')
    }
    if (colon === undefined) fail('separators must be two texts')
    return write(root, indent === null ? '' : '\n')
  },
)

function jsonScalar(value: Value): string {
  if (typeof value === 'number' && Number.isFinite(value)) return floatText(value)
  const isScalar = value === null || !['object', 'function'].includes(typeof value)
  return isScalar ? String(value) : wrongType('JSON cannot hold a', value)
}
