/**
 * JSON for results. Unlike `JSON.stringify`, it keeps every digit of a BigInt, writes typed arrays
 * as lists and Maps as objects in order, and writes NaN and the infinities as strings, not null.
 */
export function toJson(value: unknown): string {
  return write(value, 0) ?? 'null'
}

const deepestNesting = 1000

function write(value: unknown, depth: number): string | undefined {
  switch (typeof value) {
    case 'number':
      return Number.isFinite(value) ? `${value}` : `"${value}"`
    case 'bigint':
      return `${value}`
    case 'object':
      return value === null ? 'null' : writeObject(value, depth + 1)
    default:
      return JSON.stringify(value)
  }
}

function writeObject(value: object, depth: number): string | undefined {
  if (depth > deepestNesting)
    throw new Error('The result refers to itself, or is nested too deeply.')
  if (Array.isArray(value)) return writeList(value, depth)
  if (ArrayBuffer.isView(value) || value instanceof Set) {
    return Symbol.iterator in value
      ? writeList(Array.from(value as Iterable<unknown>), depth)
      : '{}'
  }
  if ('toJSON' in value && typeof value.toJSON === 'function') return write(value.toJSON(), depth)
  let members = ''
  for (const [key, item] of value instanceof Map ? value : Object.entries(value)) {
    const json = write(item, depth)
    if (json !== undefined) members += `${members && ','}${JSON.stringify(String(key))}:${json}`
  }
  return `{${members}}`
}

function writeList(items: readonly unknown[], depth: number): string {
  if (items.every(Number.isFinite)) return JSON.stringify(items)
  let json = ''
  for (const item of items) json += `${json && ','}${write(item, depth) ?? 'null'}`
  return `[${json}]`
}

/** Python writes NaN and the infinities bare, and whole numbers of any length. None is changed. */
export function parsePythonJson(text: string): unknown {
  if (!/NaN|Infinity|(?<![\d.])\d{16}/.test(text)) return JSON.parse(text)
  // Each becomes a string with a mark that no real one has.
  const mark = `${Math.random()}`
  const quoted = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity|-?\d[\d.eE+-]*/g, (token) =>
    /^(NaN|-?Infinity|-?\d{16,})$/.test(token) ? `"${mark}${token}"` : token,
  )
  return JSON.parse(quoted, (_, value: unknown) => {
    if (typeof value !== 'string' || !value.startsWith(mark)) return value
    const token = value.slice(mark.length)
    return /\d/.test(token) && !Number.isSafeInteger(Number(token)) ? BigInt(token) : Number(token)
  })
}
