// Typed reading of settings and model files. A wrong value names its source and what was expected.

export interface Kind<Value> {
  readonly expected: string
  /** Undefined if the value is not of this kind. */
  parse(value: unknown): Value | undefined
}

export type Schema = Readonly<Record<string, Kind<unknown>>>

export type Fields<Kinds extends Schema> = {
  readonly [Key in keyof Kinds]?: Kinds[Key] extends Kind<infer Value> ? Value : never
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return (
    typeof value === 'object' && value !== null && !Array.isArray(value) && !Buffer.isBuffer(value)
  )
}

/** Reads the keys that `schema` names. One that is null counts as absent. */
export function readFields<Kinds extends Schema>(
  source: string,
  content: unknown,
  schema: Kinds,
): Fields<Kinds> {
  if (content === undefined || content === null) return {}
  if (!isRecord(content)) throw new Error(`${source} must be a map, not ${preview(content)}.`)
  const fields: Record<string, unknown> = {}
  for (const [key, kind] of Object.entries(schema)) {
    const value = content[key]
    if (value === undefined || value === null) continue
    fields[key] = kind.parse(value)
    if (fields[key] === undefined) {
      throw new Error(`${source}: ${key} must be ${kind.expected}, not ${preview(value)}.`)
    }
  }
  return fields as Fields<Kinds>
}

export function preview(value: unknown): string {
  const json = JSON.stringify(value) ?? String(value)
  return json.length > 60 ? `${json.slice(0, 60)}...` : json
}

export const text: Kind<string> = {
  expected: 'a string',
  parse: (value) => (typeof value === 'string' ? value : undefined),
}

export const flag: Kind<boolean> = {
  expected: 'true or false',
  parse(value) {
    if (typeof value !== 'string') return typeof value === 'boolean' ? value : undefined
    const word = value.trim().toLowerCase()
    return word === 'true' || word === 'false' ? word === 'true' : undefined
  },
}

export const anything: Kind<unknown> = { expected: 'a value', parse: (value) => value }

/** A number in quotes counts too. */
const numeral = /^[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?$/i

export function numberKind(expected: string, accepts: (value: number) => boolean): Kind<number> {
  return {
    expected,
    parse(value) {
      const parsed = typeof value === 'string' && numeral.test(value.trim()) ? Number(value) : value
      return typeof parsed === 'number' && accepts(parsed) ? parsed : undefined
    },
  }
}

export const number = numberKind('a number', Number.isFinite)
export const positive = numberKind('a number above 0', (n) => Number.isFinite(n) && n > 0)
export const fraction = numberKind('a number from 0 to 1', (n) => n >= 0 && n <= 1)
export const count = numberKind('a whole number above 0', (n) => Number.isInteger(n) && n > 0)

export function oneOf<const Name extends string>(...names: readonly Name[]): Kind<Name> {
  return {
    expected: `one of ${names.join(', ')}`,
    parse: (value) =>
      names.find(
        (name) => name.toLowerCase() === (typeof value === 'string' && value.trim().toLowerCase()),
      ),
  }
}

/** One value counts as a list of one. */
export function oneOrMore<Value>(kind: Kind<Value>): Kind<Value[]> {
  return {
    expected: `${kind.expected}, or a list of them`,
    parse(value) {
      const items = (Array.isArray(value) ? value : [value]).map((item) => kind.parse(item))
      return items.length > 0 && items.every((item) => item !== undefined) ? items : undefined
    },
  }
}
