// Python's format specifications, and the two ways to use them: `%` and `str.format`.
import { scaled } from './numbers.js'
import { escapeHtml, hexEscape, repr, str } from './printing.js'
import {
  asIndex,
  asNumber,
  Dict,
  fail,
  isList,
  isTuple,
  type Keywords,
  numberOf,
  pointsOf,
  textOf,
  Undefined,
  type Value,
  wrongType,
} from './values.js'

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
  const unsupported = (): never => wrongType(`the format ${repr(spec)} is not supported for`, value)
  const [, fill, align, sign, alternate, zero, width, comma, precision, letter = ''] =
    specification.exec(spec) ?? unsupported()
  const pad = (head: string, body: string, fallback: string): string => {
    const room = Math.max(0, Number(width) - head.length - pointsOf(body).length)
    const filler = (count: number): string => (fill ?? zero ?? ' ').repeat(count)
    if ((align ?? fallback) === '=') return head + filler(room) + body
    const left = { '<': 0, '^': room >> 1 }[align ?? fallback] ?? room
    return filler(left) + head + body + filler(room - left)
  }
  const text = textOf(value)
  if (text !== undefined) {
    if (!['', 's'].includes(letter) || sign || comma) unsupported()
    return pad('', [...text].slice(0, Number(precision ?? Infinity)).join(''), '<')
  }
  const number = numberOf(value) ?? unsupported()
  const type = letter.toLowerCase()
  const radix = typeof number === 'bigint' ? radixes[type] : undefined
  const isNegative = number < 0 || Object.is(number, -0)
  const size = isNegative ? -number : number
  if (comma && (zero || (radix ?? 10) !== 10)) unsupported()
  if (radix ? precision : alternate || !'efg%'.includes(type)) unsupported()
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
