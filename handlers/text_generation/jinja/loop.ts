// The `loop` variable. It reads ahead only when asked, since a loop's `if` may depend on its body.
import { type Callable, Instance, isEqual, table, Undefined, type Value } from './values.js'

/** Each item, with the `loop` that describes it. `recurse` is what `loop(...)` calls. */
export function* looped(
  source: Iterator<Value>,
  depth: number,
  recurse: Callable,
): Iterable<[Value, Instance]> {
  const items: Value[] = []
  let at = 0
  let watched: Value = null
  const has = (index: number): boolean => {
    while (items.length <= index) {
      const next = source.next()
      if (next.done) return false
      items.push(next.value)
    }
    return index >= 0
  }
  const item = (index: number): Value =>
    has(index) ? (items[index] ?? null) : new Undefined('the loop has no such item')
  const length = (): number => (has(Infinity) ? Infinity : items.length)
  const attributes = table<() => Value>({
    index: () => BigInt(at + 1),
    index0: () => BigInt(at),
    revindex: () => BigInt(length() - at),
    revindex0: () => BigInt(length() - at - 1),
    length: () => BigInt(length()),
    first: () => at === 0,
    last: () => !has(at + 1),
    previtem: () => item(at - 1),
    nextitem: () => item(at + 1),
    depth: () => BigInt(depth + 1),
    depth0: () => BigInt(depth),
    cycle: () => (args) => args[at % args.length] ?? null,
    changed: () => (args) => {
      const isSame = isEqual(watched, args)
      watched = args
      return !isSame
    },
  })
  const loop = new Instance('loop', (name) => attributes.get(name)?.(), { call: recurse })
  for (; has(at); at += 1) yield [item(at), loop]
}
