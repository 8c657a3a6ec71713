// Python's int(), float() and round().
import { strip } from './strings.js'
import { fail, numberOf, textOf, Undefined, type Value } from './values.js'

/** Python reads the digits of any script, and underscores between digits. */
function numeral(text: string): string {
  const ascii = (digit: string): string => {
    const code = digit.codePointAt(0) ?? 0
    let zero = code
    while (/\p{Nd}/u.test(String.fromCodePoint(zero - 1))) zero -= 1
    return String((code - zero) % 10)
  }
  const digits = strip(text, 'both').replace(/\p{Nd}/gu, ascii)
  return digits.toLowerCase().replace(/(?<=\d)_(?=\d)/g, '')
}

/** Undefined if `value` is no number. */
export function toFloat(value: Value): number | undefined {
  if (value instanceof Undefined) fail(value.reason)
  if (numberOf(value) !== undefined) return Number(value)
  const text = numeral(textOf(value) ?? '').replace(/inf(inity)?$/, 'Infinity')
  const isFloat = /^[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|Infinity|nan)$/.test(text)
  return isFloat ? Number(text) : undefined
}

const prefixes: Record<number, string> = { 2: '0b', 8: '0o', 16: '0x' }

/** As Jinja's `int`, which also cuts "4.2" to 4. */
export function toInt(value: Value, base: number): bigint | undefined {
  if (typeof value === 'bigint') return value
  const pattern = new RegExp(`^([-+]?)(?:${prefixes[base] ?? ''})?([\\da-z]{1,4300})$`)
  const [, sign, word = ''] = pattern.exec(numeral(textOf(value) ?? '')) ?? []
  const digits = [...word].map((digit) => Number.parseInt(digit, base))
  if (word !== '' && !digits.some(Number.isNaN)) {
    const size = digits.reduce((total, digit) => total * BigInt(base) + BigInt(digit), 0n)
    return sign === '-' ? -size : size
  }
  const float = toFloat(value) ?? Number.NaN
  return Number.isFinite(float) ? BigInt(Math.trunc(float)) : undefined
}

export function round(number: bigint | number, places: number): bigint | number {
  if (number < 0) return -round(-number, places)
  if (typeof number === 'number') {
    const isRounded = number === 0 || !Number.isFinite(number)
    return isRounded ? number : Number(`${scaled(number, places)}e${-places}`)
  }
  return places >= 0 ? number : scaled(number, places) * 10n ** BigInt(-places)
}

/** `size` times ten to the `places`, rounded exactly and half to even, which `toFixed` is not. */
export function scaled(size: number | bigint, places: number): bigint {
  let [top, bottom] = [size, 1n]
  for (; typeof top === 'number' && !Number.isInteger(top); top *= 2) bottom *= 2n
  const power = 10n ** BigInt(Math.abs(places))
  const [over, under] = places < 0 ? [BigInt(top), bottom * power] : [BigInt(top) * power, bottom]
  const [whole, twiceRest] = [over / under, (over % under) * 2n]
  return twiceRest > under || (twiceRest === under && whole % 2n === 1n) ? whole + 1n : whole
}
