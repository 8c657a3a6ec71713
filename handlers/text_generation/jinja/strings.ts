// The methods of Python's str. Each takes the text first.
import {
  asIndex,
  asText,
  type Callable,
  fail,
  isTrue,
  isTuple,
  listOf,
  native,
  pointsOf,
  table,
  tuple,
  type Value,
} from './values.js'

/** Python's white space, which has \x1c to \x1f and \x85 as JavaScript's does not, and no BOM. */
export const space = String.raw`[\p{White_Space}\x1c-\x1f]`
const oneSpace = new RegExp(space, 'u')

export function strip(text: string, sides: 'left' | 'right' | 'both', chars: Value = null): string {
  const points = pointsOf(text)
  const set = chars === null ? undefined : new Set(asText(chars))
  const goes = (point = ''): boolean => set?.has(point) ?? oneSpace.test(point)
  let [start, end] = [0, points.length]
  while (sides !== 'right' && start < end && goes(points[start])) start += 1
  while (sides !== 'left' && start < end && goes(points[end - 1])) end -= 1
  return between(text, start, end)
}

export function between(text: string, start: number, end?: number): string {
  const part = pointsOf(text).slice(start, end)
  return typeof part === 'string' ? part : part.join('')
}

const reversed = (text: string): string => [...text].reverse().join('')

function split(text: string, separator: Value, limit: Value): string[] {
  if (separator === '') fail('the separator is empty')
  const pattern = separator === null ? `${space}+` : asText(separator).replace(/./gsu, literal)
  const rest = separator === null ? strip(text, 'left') : text
  const parts: string[] = []
  let start = 0
  for (const { 0: found, index } of rest.matchAll(new RegExp(pattern, 'gu'))) {
    if (parts.length === asIndex(limit)) break
    parts.push(rest.slice(start, index))
    start = index + found.length
  }
  return separator === null && start === rest.length ? parts : [...parts, rest.slice(start)]
}

const literal = (point: string): string => `\\u{${point.codePointAt(0)?.toString(16)}}`

export function rightSplit(text: string, separator: Value, limit: Value): string[] {
  const backwards = separator === null ? null : reversed(asText(separator))
  return split(reversed(text), backwards, limit).map(reversed).reverse()
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: Python ends a line at each of these.
const lineEnd = /(\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029])/u

export function splitLines(text: string, keepsEnds = false): string[] {
  const parts = text.split(lineEnd)
  const lines = parts.flatMap((it, at) =>
    at % 2 === 1 ? [] : it + (keepsEnds ? (parts[at + 1] ?? '') : ''),
  )
  return parts.at(-1) === '' ? lines.slice(0, -1) : lines
}

export function replace(text: string, old: string, fresh: string, count: Value): string {
  if (old !== '') return split(text, old, count).join(fresh)
  const limit = asIndex(count) < 0 ? Infinity : asIndex(count)
  return [...text, ''].map((point, at) => (at < limit ? fresh + point : point)).join('')
}

/** The letters whose title case is neither their upper case nor its first letter alone. */
const titleLetters = [...'ǅǈǋǲᾈᾉᾊᾋᾌᾍᾎᾏᾘᾙᾚᾛᾜᾝᾞᾟᾨᾩᾪᾫᾬᾭᾮᾯᾼῌῼ']

export function capitalize(text: string): string {
  const [first = ''] = text
  const lower = first.toLowerCase()
  const fallback = first.toUpperCase().replace(/(?<=\p{Lu}).+/u, (rest) => rest.toLowerCase())
  // Georgian has capitals, but begins no word with one.
  const title = /[ა-ჿ]/.test(first) ? first : titleLetters.find((it) => it.toLowerCase() === lower)
  return (title ?? fallback) + text.toLowerCase().slice(lower.length)
}

export function justify(text: string, width: Value, fill: Value, side: string): string {
  const room = Math.max(0, asIndex(width) - pointsOf(text).length)
  const left = { left: 0, right: room }[side] ?? (room >> 1) + (room & asIndex(width) & 1)
  return asText(fill).repeat(left) + text + asText(fill).repeat(room - left)
}

export const isLower = (text: string): boolean =>
  /\p{Lowercase}/u.test(text) && !/[\p{Uppercase}\p{Lt}]/u.test(text)
export const isUpper = (text: string): boolean =>
  /\p{Uppercase}/u.test(text) && !/[\p{Lowercase}\p{Lt}]/u.test(text)

const plain = (body: (text: string) => Value): Callable => native('s', (s) => body(asText(s)))
const consistsOf = (set: string): Callable => {
  const pattern = new RegExp(`^${set}+$`, 'u')
  return plain((text) => pattern.test(text))
}
const stripping = (sides: Parameters<typeof strip>[1]): Callable =>
  native('s chars', (s, chars = null) => strip(asText(s), sides, chars))
const justifying = (side: string): Callable =>
  native('s width fillchar', (s, width, fill = ' ') => justify(asText(s), width, fill, side))

/** `body` gets the part from `start` to `end`, which is undefined if they cross, and its offset. */
function searching(
  body: (part: string | undefined, sub: Value, offset: number) => Value,
): Callable {
  return native('s sub start end', (s, sub, start = null, end = null) => {
    const { length } = pointsOf(asText(s))
    const place = (it: number): number => (it < 0 ? Math.max(0, it + length) : it)
    const from = place(asIndex(start ?? 0n))
    const to = end === null ? length : Math.min(length, place(asIndex(end)))
    return body(from > to ? undefined : between(asText(s), from, to), sub, from)
  })
}

const finding = (find: 'indexOf' | 'lastIndexOf', absent: () => Value): Callable =>
  searching((part, sub, offset) => {
    const at = part?.[find](asText(sub)) ?? -1
    return at < 0 ? absent() : BigInt(offset + pointsOf(part?.slice(0, at) ?? '').length)
  })

const bordering = (has: 'startsWith' | 'endsWith'): Callable =>
  searching((part, sub) => (isTuple(sub) ? sub.items : [sub]).some((it) => part?.[has](asText(it))))

const notFound = (): never => fail('substring not found')

export const stringMethods = table<Callable>({
  upper: plain((text) => text.toUpperCase()),
  lower: plain((text) => text.toLowerCase()),
  capitalize: plain(capitalize),
  title: plain((text) => text.replace(/\p{Cased}+/gu, capitalize)),
  strip: stripping('both'),
  lstrip: stripping('left'),
  rstrip: stripping('right'),
  ljust: justifying('left'),
  rjust: justifying('right'),
  center: justifying('middle'),
  zfill: native('s width', (s, width) =>
    justify(asText(s), width, '0', 'right').replace(/^(0+)([-+])/, (whole, zeros, sign) =>
      asText(s).startsWith(sign) ? sign + zeros : whole,
    ),
  ),
  split: native('s sep maxsplit', (s, sep = null, max = -1n) => split(asText(s), sep, max)),
  rsplit: native('s sep maxsplit', (s, sep = null, max = -1n) => rightSplit(asText(s), sep, max)),
  splitlines: native('s keepends', (s, keeps = false) => splitLines(asText(s), isTrue(keeps))),
  partition: native('s sep', (s, sep) => {
    const [head = '', tail] = split(asText(s), asText(sep), 1n)
    return tuple(tail === undefined ? [head, '', ''] : [head, sep, tail])
  }),
  rpartition: native('s sep', (s, sep) => {
    const [head = '', tail] = rightSplit(asText(s), asText(sep), 1n)
    return tuple(tail === undefined ? ['', '', head] : [head, sep, tail])
  }),
  join: native('s iterable', (s, items) => listOf(items).map(asText).join(asText(s))),
  replace: native('s old new count', (s, old, fresh, count = -1n) =>
    replace(asText(s), asText(old), asText(fresh), count),
  ),
  removeprefix: native('s prefix', (s, it) =>
    asText(s).startsWith(asText(it)) ? asText(s).slice(asText(it).length) : s,
  ),
  removesuffix: native('s suffix', (s, it) =>
    asText(s).endsWith(asText(it)) ? asText(s).slice(0, -asText(it).length || undefined) : s,
  ),
  startswith: bordering('startsWith'),
  endswith: bordering('endsWith'),
  find: finding('indexOf', () => -1n),
  rfind: finding('lastIndexOf', () => -1n),
  index: finding('indexOf', notFound),
  rindex: finding('lastIndexOf', notFound),
  count: searching((part, sub) => {
    if (part === undefined) return 0n
    return BigInt(sub === '' ? pointsOf(part).length + 1 : part.split(asText(sub)).length - 1)
  }),
  islower: plain(isLower),
  isupper: plain(isUpper),
  isspace: consistsOf(space),
  isalpha: consistsOf(String.raw`\p{L}`),
  isalnum: consistsOf(String.raw`[\p{L}\p{N}]`),
  isdecimal: consistsOf(String.raw`\p{Nd}`),
  // Unicode's digits that are not decimal have no property in JavaScript.
  isdigit: consistsOf(
    String.raw`[\p{Nd}²³¹፩-፱᧚⁰⁴-⁹₀-₉①-⑨⑴-⑼⒈-⒐⓪⓵-⓽⓿❶-❾➀-➈➊-➒\u{10a40}-\u{10a43}\u{10e60}-\u{10e68}\u{11052}-\u{1105a}\u{1f100}-\u{1f10a}]`,
  ),
  isascii: plain((text) => !/\P{ASCII}/u.test(text)),
})
