// Values as text: Python's str, repr and json.dumps.
import {
  asIndex,
  asNumber,
  asText,
  compare,
  Dict,
  fail,
  isList,
  isTrue,
  isTuple,
  type Keywords,
  listOf,
  Markup,
  native,
  numberOf,
  pointsOf,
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
    const usual = [indent === null ? ', ' : ',', ': ']
    const [comma, colon] = separators === null ? usual : listOf(separators).map(asText)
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

// Python's format specifications, and the two ways to use them: `%` and `str.format`.

/** `size` times ten to the `places`, rounded exactly and half to even, which `toFixed` is not. */
export function scaled(size: number | bigint, places: number): bigint {
  let [top, bottom] = [size, 1n]
  for (; typeof top === 'number' && !Number.isInteger(top); top *= 2) bottom *= 2n
  const power = 10n ** BigInt(Math.abs(places))
  const [over, under] = places < 0 ? [BigInt(top), bottom * power] : [BigInt(top) * power, bottom]
  const [whole, twiceRest] = [over / under, (over % under) * 2n]
  return twiceRest > under || (twiceRest === under && whole % 2n === 1n) ? whole + 1n : whole
}

function fixed(size: number, places: number): string {
  const digits = String(scaled(size, places)).padStart(places + 1, '0')
  return places === 0 ? digits : `${digits.slice(0, -places)}.${digits.slice(-places)}`
}

function floatDigits(size: number, type: string, precision: number): string {
  if (type === '%') return `${floatDigits(size * 100, 'f', precision)}%`
  if (!Number.isFinite(size)) return repr(size)
  if (type === 'f') return fixed(size, precision)
  const places = type === 'e' ? precision : Math.max(precision - 1, 0)
  let exponent = Number(size.toExponential(100).split('e')[1])
  if (String(scaled(size, places - exponent)).length > places + 1) exponent += 1
  const trimmed = (text: string): string =>
    type === 'e' || !text.includes('.') ? text : text.replace(/\.?0*$/, '')
  if (type !== 'e' && exponent >= -4 && exponent < places + (type === 'g' ? 1 : 0)) {
    const text = trimmed(fixed(size, places - exponent))
    return type === 'g' || text.includes('.') ? text : `${text}.0`
  }
  const digits = String(scaled(size, places - exponent)).padStart(places + 1, '0')
  const power = `${exponent < 0 ? '-' : '+'}${String(Math.abs(exponent)).padStart(2, '0')}`
  return `${trimmed(digits.replace(/^.(?=.)/, '$&.'))}e${power}`
}

const specification = /^(?:(.)?([<>=^]))?([-+ ])?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?([a-zA-Z%]?)$/su
const radixes: Record<string, number> = { '': 10, d: 10, b: 2, o: 8, x: 16 }

function formatted(value: Value, spec: string): string {
  if (spec === '') return str(value)
  const refuse = (): never => wrongType(`the format ${repr(spec)} is not supported for`, value)
  const [, fill, align, sign, alternate, zero, width, comma, precision, letter = ''] =
    specification.exec(spec) ?? refuse()
  const pad = (head: string, body: string, usual: string): string => {
    const room = Math.max(0, Number(width) - head.length - pointsOf(body).length)
    const filler = (count: number): string => (fill ?? zero ?? ' ').repeat(count)
    if ((align ?? usual) === '=') return head + filler(room) + body
    const left = { '<': 0, '^': room >> 1 }[align ?? usual] ?? room
    return filler(left) + head + body + filler(room - left)
  }
  const text = textOf(value)
  if (text !== undefined) {
    if (!['', 's'].includes(letter) || sign || comma) refuse()
    return pad('', [...text].slice(0, Number(precision ?? Infinity)).join(''), '<')
  }
  const number = numberOf(value) ?? refuse()
  const type = letter.toLowerCase()
  const radix = typeof number === 'bigint' ? radixes[type] : undefined
  const isNegative = number < 0 || Object.is(number, -0)
  const size = isNegative ? -number : number
  if (comma && (zero || (radix ?? 10) !== 10)) refuse()
  if (radix ? precision : alternate || !'efg%'.includes(type)) refuse()
  let digits = size.toString(radix)
  if (radix === undefined) {
    digits =
      type || precision ? floatDigits(Number(size), type, Number(precision ?? 6)) : repr(size)
  }
  if (comma) digits = digits.replace(/^\d+/, (it) => it.replace(/\B(?=(\d{3})+$)/g, comma))
  const prefix = alternate && radix !== 10 ? `0${type}` : ''
  const cased = (part: string): string => (letter === type ? part : part.toUpperCase())
  const head = (isNegative ? '-' : (sign ?? '').replace('-', '')) + cased(prefix)
  return pad(head, cased(digits), zero ? '=' : '>')
}

function converted(value: Value, conversion: string): string {
  if (conversion === 's') return str(value)
  return conversion === 'r' ? repr(value) : repr(value).replace(/\P{ASCII}/gu, hexEscape)
}

const directive = /%(?:\(([^)]*)\))?([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?[hlL]?(.?)/gs

/** `pattern % given`. With `escapes`, the pattern is markup. */
export function percentFormat(pattern: string, given: Value, escapes = false): string {
  const left = isTuple(given) ? [...given.items] : [given]
  const next = (): Value => (left.length > 0 ? (left.shift() ?? null) : fail('% lacks an argument'))
  const result = pattern.replace(directive, (whole, ...groups: (string | undefined)[]) => {
    if (whole === '%%') return '%'
    const [key, flags = '', givenWidth, givenPrecision, type = ''] = groups
    const [width, precision] = [givenWidth, givenPrecision].map((it) =>
      it === '*' ? asIndex(next()) : it && Number(it),
    )
    let value = key === undefined ? next() : given instanceof Dict ? given.get(key) : undefined
    if (value === undefined) return fail(`% lacks the key ${key}`)
    const places = precision === undefined ? '' : `.${precision || 0}`
    const side = flags.includes('-') ? '<' : '>'
    if (type === 'c') value = textOf(value) ?? String.fromCodePoint(asIndex(value))
    if (/[srac]/.test(type)) {
      const text = escapes ? escapeHtml(value) : converted(value, type.replace('c', 's'))
      return formatted(text, `${side}${width}${places}`)
    }
    if (!/[diuoxXeEfFgG]/.test(type)) fail(`${whole} is not a format`)
    const number = asNumber(value)
    const has = (flag: string): string => (flags.includes(flag) ? flag : '')
    const align = has('-') || !has('0') ? side : '0='
    const layout = `${align}${has('+') || has(' ')}${has('#')}${width}${places}`
    if (!/[diu]/.test(type)) return formatted(number, layout + type)
    return formatted(typeof number === 'number' ? BigInt(Math.trunc(number)) : number, `${layout}d`)
  })
  const isMapping = given instanceof Dict || given instanceof Undefined || isList(given)
  return left.length === 0 || isMapping ? result : fail('% has too many arguments')
}

const field = /\{\{|\}\}|\{([^{}!:.[]*)([^{}!:]*)(?:!([rsa]))?(?::((?:[^{}]|\{[^{}]*\})*))?\}|[{}]/g

/** `pattern.format(...)`. `follow` takes a step such as `.name` or `[0]`. */
export function braceFormat(
  pattern: string,
  args: readonly Value[],
  keywords: Keywords,
  follow: (value: Value, step: string) => Value,
): string {
  let position = 0
  const fill = (text: string): string =>
    text.replace(field, (whole, ...[name, path = '', conversion, spec = '']: string[]) => {
      if (name === undefined) return whole[1] ?? fail(`a format has a single ${whole}`)
      const root = /^\d*$/.test(name) ? args[Number(name || position++)] : keywords.get(name)
      if (root === undefined) return fail(`format lacks an argument for ${whole}`)
      const value = [...(path.match(/\.[^.[]+|\[[^\]]+\]/g) ?? [])].reduce(follow, root)
      return formatted(conversion ? converted(value, conversion) : value, fill(spec))
    })
  return fill(pattern)
}
