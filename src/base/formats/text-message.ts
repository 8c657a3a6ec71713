import { ServeError } from '../core/errors.js'

export interface TextField {
  readonly name: string
  /** `FILE:LINE` */
  readonly origin: string
  /** A number, an enum's name and a string are all text here: only the reader knows the type. */
  readonly value: string | TextMessage
}

/** A message of protobuf text. Its readers refuse a value of the wrong type, with its line. */
export class TextMessage {
  /** In the file's order. Each item of a list is a field of its own. */
  constructor(readonly fields: readonly TextField[] = []) {}

  all(name: string): TextField[] {
    return this.fields.filter((field) => field.name === name)
  }

  one(name: string): TextField | undefined {
    const [first, second] = this.all(name)
    if (second !== undefined) throw fieldError(second, 'is set twice', 'Keep one of the two.')
    return first
  }

  messages(name: string): TextMessage[] {
    return this.all(name).map(asMessage)
  }

  message(name: string): TextMessage | undefined {
    const field = this.one(name)
    return field && asMessage(field)
  }

  /** As in protobuf, an empty string is the same as none. */
  text(name: string): string | undefined {
    const field = this.one(name)
    return (field && asText(field)) || undefined
  }

  integers(name: string, least = 0): number[] {
    return this.all(name).map((field) => asInteger(field, least))
  }

  integer(name: string, most?: number): number | undefined {
    const field = this.one(name)
    return field && asInteger(field, 0, most)
  }

  isTrue(name: string): boolean {
    return /^(true|t|1)$/i.test(this.text(name) ?? '')
  }

  /** `choices` are in the order of their numbers, by which a file may give them too. */
  choice<const Choice extends string>(
    name: string,
    choices: readonly Choice[],
  ): Choice | undefined {
    const field = this.one(name)
    if (field === undefined) return undefined
    const text = asText(field)
    const choice = choices.find((it, number) => it === text || String(number) === text)
    if (choice !== undefined) return choice
    throw fieldError(field, `must be one of ${choices.join(', ')}, not ${shorten(text)}`)
  }

  /** The messages of a map, by key. The last of one key counts. */
  map(name: string): Map<string, TextField & { readonly value: TextMessage }> {
    return new Map(
      this.all(name).map((field) => {
        const entry = asMessage(field)
        const key = entry.text('key') ?? ''
        const value = entry.message('value') ?? new TextMessage()
        return [key, { name: key, origin: field.origin, value }]
      }),
    )
  }
}

/** `fault` completes a sentence that starts with the field's name. */
export function fieldError({ origin, name }: TextField, fault: string, fix?: string): ServeError {
  return new ServeError('INVALID_CONFIG', `${origin}: ${shorten(name)} ${fault}`, fix)
}

export function shorten(text: string): string {
  return text.length > 80 ? `${text.slice(0, 80)}...` : text
}

function asMessage(field: TextField): TextMessage {
  if (typeof field.value !== 'string') return field.value
  throw fieldError(field, 'must be a block', `Write it as ${field.name} { ... }.`)
}

function asText(field: TextField): string {
  if (typeof field.value === 'string') return field.value
  throw fieldError(field, 'must be a value, not a block', `Write it as ${field.name}: VALUE.`)
}

export function asInteger(
  field: TextField,
  least: number,
  most = Number.POSITIVE_INFINITY,
): number {
  const text = asText(field)
  const [, sign, digits] = /^(-?)(0x[\da-f]+|0[0-7]*|[1-9]\d*)$/i.exec(text.trim()) ?? []
  // A leading zero means octal.
  const value = Number(digits?.replace(/^0(?=\d)/, '0o')) * (sign ? -1 : 1)
  if (Number.isFinite(value) && value >= least && value <= most) return value
  const range = Number.isFinite(most) ? `from ${least} to ${most}` : `${least} or more`
  throw fieldError(field, `must be a whole number, ${range}, not ${JSON.stringify(shorten(text))}`)
}
