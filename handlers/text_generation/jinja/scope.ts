// Where a template's names live: a frame while it is read, and a scope while it runs.
import { Undefined, type Value } from './values.js'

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
