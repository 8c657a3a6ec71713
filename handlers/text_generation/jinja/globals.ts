// The functions that Jinja and transformers give every template.
import { maxItems } from './operators.js'
import { str } from './printing.js'
import {
  asIndex,
  asText,
  type Callable,
  Dict,
  fail,
  Instance,
  type Keywords,
  listOf,
  native,
  Sequence,
  table,
  type Value,
} from './values.js'

const two = (number: number, fill = '0'): string => String(number).padStart(2, fill)
const english = (options: Intl.DateTimeFormatOptions) => (now: Date) =>
  now.toLocaleDateString('en-US', options)
const dayOfYear = (now: Date): number =>
  (Date.UTC(now.getFullYear(), now.getMonth(), now.getDate()) - Date.UTC(now.getFullYear())) / 864e5

const directives = table<(now: Date) => string>({
  Y: (now) => String(now.getFullYear()),
  y: (now) => two(now.getFullYear() % 100),
  m: (now) => two(now.getMonth() + 1),
  B: english({ month: 'long' }),
  b: english({ month: 'short' }),
  d: (now) => two(now.getDate()),
  e: (now) => two(now.getDate(), ' '),
  j: (now) => String(dayOfYear(now) + 1).padStart(3, '0'),
  A: english({ weekday: 'long' }),
  a: english({ weekday: 'short' }),
  w: (now) => String(now.getDay()),
  H: (now) => two(now.getHours()),
  I: (now) => two(now.getHours() % 12 || 12),
  p: (now) => (now.getHours() < 12 ? 'AM' : 'PM'),
  M: (now) => two(now.getMinutes()),
  S: (now) => two(now.getSeconds()),
  F: (now) => strftime('%Y-%m-%d', now),
  T: (now) => strftime('%H:%M:%S', now),
  // transformers asks for a time with no zone.
  Z: () => '',
  z: () => '',
  '%': () => '%',
})

export function strftime(format: string, now: Date): string {
  return format.replace(/%(-?)(.?)/gs, (whole, unpadded: string, letter: string) => {
    const write = directives.get(letter) ?? fail(`${whole} in strftime_now is not supported`)
    return unpadded ? write(now).replace(/^[0 ]+(?=.)/, '') : write(now)
  })
}

function dict([source = []]: readonly Value[], keywords: Keywords): Dict {
  const pair = (item: Value): [Value, Value] => {
    const [key = null, value, ...more] = listOf(item)
    return value === undefined || more.length > 0 ? fail('a dict needs pairs') : [key, value]
  }
  return new Dict([
    ...(source instanceof Dict ? source.entries : listOf(source).map(pair)),
    ...keywords,
  ])
}

export const globals = table<Callable>({
  raise_exception: native('message', (message) => fail(str(message))),
  strftime_now: native('format', (format) => strftime(asText(format), new Date())),
  dict,
  namespace(args, keywords) {
    const attributes = new Map(dict(args, keywords).entries)
    return new Instance('namespace', (name) => attributes.get(name), {
      set: (name, value) => attributes.set(name, value),
    })
  },
  range(args) {
    if (args.length < 1 || args.length > 3) fail('range takes one to three numbers')
    const [start = 0, stop = 0, step = 1] = (args.length === 1 ? [0n, ...args] : args).map(asIndex)
    const length = Math.ceil((stop - start) / (step || fail('the step of a range is zero')))
    if (length > maxItems) fail(`a range is over ${maxItems} long`)
    const items = Array.from({ length }, (_, at) => BigInt(start + at * step))
    return new Sequence('range', items)
  },
  joiner: native('sep', (separator = ', ') => {
    let calls = 0
    return () => (calls++ === 0 ? '' : separator)
  }),
})

/** Jinja has these too. */
export const unsupportedGlobals = ['cycler', 'lipsum', 'self']
