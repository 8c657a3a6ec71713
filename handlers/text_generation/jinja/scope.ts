// Where a template's variables live: a frame while it is parsed, and a scope while it runs.
import { type Callable, Instance, isEqual, table, Undefined, type Value } from './values.js'

/** The template itself, or the body of a loop, a macro or another block but `if`. */
export class Frame {
  /** How many `if` blocks the parser is in. */
  branches = 0
  /** The names that are read here or in any frame within. */
  readonly reads = new Set<string>()
  readonly #named = new Set<string>()
  readonly #setFirst: string[] = []

  constructor(readonly parent?: Frame) {}

  read(name: string): void {
    this.#named.add(name)
    for (let frame: Frame | undefined = this; frame; frame = frame.parent) frame.reads.add(name)
  }

  write(name: string): void {
    if (!this.#named.has(name) && this.branches === 0) this.#setFirst.push(name)
    this.#named.add(name)
  }

  /** In Jinja, a name that a frame begins by setting hides the caller's from the frame's start. */
  enter(outer: Scope): Scope {
    const hidden = this.#setFirst.filter((name) => !this.#isNamedOutside(name))
    return new Scope(new Map(hidden.map((name) => [name, undefinedName(name)])), outer)
  }

  #isNamedOutside(name: string): boolean {
    const { parent } = this
    return parent !== undefined && (parent.#named.has(name) || parent.#isNamedOutside(name))
  }
}

export class Scope {
  constructor(
    readonly names: Map<string, Value>,
    readonly outer?: Scope,
  ) {}

  get(name: string): Value {
    const value = this.names.get(name)
    if (value !== undefined) return value
    return this.outer ? this.outer.get(name) : undefinedName(name)
  }
}

export const undefinedName = (name: string): Undefined => new Undefined(`${name} is undefined`)

// The `loop` variable. It reads ahead only when asked, since a loop's `if` may depend on its body.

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
