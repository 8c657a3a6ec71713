// Parses protobuf's text format, as Triton's `config.pbtxt` has it. protobufjs reads only the binary one.
import { ServeError } from '../core/errors.js'
import { shorten } from './messages.js'

/** It is parsed on the HTTP thread, so these bound the time for which a file can hold it. */
export const textProtoLimits = { bytes: 256 * 1024, depth: 32 } as const

export const textProtoTooLarge = `The file is larger than ${textProtoLimits.bytes / 1024} KiB, the limit.`

const closers: Readonly<Record<string, string>> = { '{': '}', '<': '>' }

/** It needs no schema. Throws a `ServeError` that names the line. */
export function parseTextProto(source: string, fileName: string): TextMessage {
  if (source.length > textProtoLimits.bytes) throw syntaxError(fileName, 1, textProtoTooLarge)
  return new Parser(tokenize(source, fileName), fileName).readMessage(undefined, 0)
}

export interface TextField {
  readonly name: string
  /** `FILE:LINE` */
  readonly origin: string
  /** A number, an enum's name and a string are all text here: only the reader knows the type. */
  readonly value: string | TextMessage
}

/** A message of protobuf text. Its readers reject a value of the wrong type, with its line. */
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

  integers(name: string, min = 0): number[] {
    return this.all(name).map((field) => asInteger(field, min))
  }

  integer(name: string, max?: number): number | undefined {
    const field = this.one(name)
    return field && asInteger(field, 0, max)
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

/** `problem` completes a sentence that starts with the field's name. */
export function fieldError({ origin, name }: TextField, problem: string, fix?: string): ServeError {
  return new ServeError('INVALID_CONFIG', `${origin}: ${shorten(name)} ${problem}`, fix)
}

function asMessage(field: TextField): TextMessage {
  if (typeof field.value !== 'string') return field.value
  throw fieldError(field, 'must be a block', `Write it as ${field.name} { ... }.`)
}

function asText(field: TextField): string {
  if (typeof field.value === 'string') return field.value
  throw fieldError(field, 'must be a value, not a block', `Write it as ${field.name}: VALUE.`)
}

export function asInteger(field: TextField, min: number, max = Number.POSITIVE_INFINITY): number {
  const text = asText(field)
  const [, sign, digits] = /^(-?)(0x[\da-f]+|0[0-7]*|[1-9]\d*)$/i.exec(text.trim()) ?? []
  // A leading zero means octal.
  const value = Number(digits?.replace(/^0(?=\d)/, '0o')) * (sign ? -1 : 1)
  if (Number.isFinite(value) && value >= min && value <= max) return value
  const range = Number.isFinite(max) ? `from ${min} to ${max}` : `${min} or more`
  throw fieldError(field, `must be a whole number, ${range}, not ${JSON.stringify(shorten(text))}`)
}

class Parser {
  #position = 0

  constructor(
    private readonly tokens: readonly Token[],
    private readonly fileName: string,
  ) {}

  /** Reads up to the mark that closes `opener`, or with none, to the end of the file. */
  readMessage(opener: Token | undefined, depth: number): TextMessage {
    const closer = opener && closers[opener.text]
    const fields: TextField[] = []
    while (closer === undefined ? this.#next.kind !== 'end' : !this.#skip(closer)) {
      if (opener !== undefined && this.#next.kind === 'end') {
        const detail = `This ${opener.text} is never closed. Add its ${closer}.`
        throw syntaxError(this.fileName, opener.line, detail)
      }
      this.#readField(fields, depth, closer)
      if (!this.#skip(',')) this.#skip(';')
    }
    return new TextMessage(fields)
  }

  #readField(fields: TextField[], depth: number, closer: string | undefined): void {
    const { kind, text: name, line } = this.#next
    if (kind !== 'word' || !/^[a-z_]\w*$/i.test(name)) {
      const hint = kind === 'string' || name === '{' ? ' This format is not JSON.' : ''
      throw this.#expected(closer === undefined ? 'a key' : `a key or ${closer}`, hint)
    }
    this.#position++
    const hasColon = this.#skip(':')
    const add = (at: number): void => {
      const value = this.#readValue(name, hasColon, depth)
      fields.push({ name, origin: `${this.fileName}:${at}`, value })
    }
    if (!this.#skip('[')) {
      add(line)
      return
    }
    while (!this.#skip(']')) {
      add(this.#next.line)
      if (!this.#skip(',') && !this.#isAt(']')) throw this.#expected('a comma or ]')
    }
  }

  #readValue(name: string, hasColon: boolean, depth: number): TextField['value'] {
    const token = this.#next
    if (this.#skip('{') || this.#skip('<')) {
      if (depth < textProtoLimits.depth) return this.readMessage(token, depth + 1)
      const detail = `Blocks are nested more than ${textProtoLimits.depth} deep, the limit.`
      throw syntaxError(this.fileName, token.line, detail)
    }
    if (!hasColon) throw this.#expected(`a colon or { after ${shorten(name)}`)
    if (token.kind === 'word') {
      this.#position++
      return token.text
    }
    if (token.kind !== 'string') throw this.#expected(`a value for ${shorten(name)}`)
    const parts: Buffer[] = []
    for (; this.#next.kind === 'string'; this.#position++) {
      parts.push(unescapeString(this.#next, this.fileName))
    }
    return Buffer.concat(parts).toString()
  }

  get #next(): Token {
    return this.tokens[this.#position] ?? { kind: 'end', text: '', line: 1 }
  }

  #isAt(mark: string): boolean {
    return this.#next.kind === 'mark' && this.#next.text === mark
  }

  #skip(mark: string): boolean {
    const isThere = this.#isAt(mark)
    if (isThere) this.#position++
    return isThere
  }

  #expected(what: string, hint = ''): Error {
    const { kind, text, line } = this.#next
    const found = kind === 'end' ? 'the end of the file' : `"${shorten(text)}"`
    return syntaxError(this.fileName, line, `Expected ${what}, but found ${found}.${hint}`)
  }
}

interface Token {
  readonly kind: 'word' | 'string' | 'mark' | 'end'
  /** A string's is what lies between its quotes, with the escapes still in it. */
  readonly text: string
  readonly line: number
}

const kinds = ['word', 'string', 'mark'] as const
const tokenPattern =
  /\s+|#[^\n]*|(?<word>[\w.+-]+)|(?<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|(?<mark>[{}<>[\]:,;])/y

function syntaxError(fileName: string, line: number, detail: string): ServeError {
  return new ServeError('INVALID_CONFIG', `${fileName}:${line}: not valid protobuf text`, detail)
}

/** Splits protobuf text into tokens, without its spaces and comments. The last is always `end`. */
function tokenize(source: string, fileName: string): Token[] {
  const text = source.replace(/\r\n?/g, '\n')
  const pattern = new RegExp(tokenPattern)
  const tokens: Token[] = []
  let line = 1
  while (pattern.lastIndex < text.length) {
    const offset = pattern.lastIndex
    const match = pattern.exec(text)
    if (match === null) throw syntaxError(fileName, line, explainBadCharacter(text.slice(offset)))
    const [found] = match
    const kind = kinds.find((name) => match.groups?.[name] !== undefined)
    if (kind === undefined) line += found.split('\n').length - 1
    else tokens.push({ kind, text: kind === 'string' ? found.slice(1, -1) : found, line })
  }
  tokens.push({ kind: 'end', text: '', line })
  return tokens
}

function explainBadCharacter(rest: string): string {
  if (/^["']/.test(rest)) return 'A string is not closed on its line. Add the closing quote.'
  if (/^[“”‘’]/.test(rest)) return 'This quote is a curly one. Type " in its place.'
  if (/^\/[/*]/.test(rest)) return 'Start a comment with #.'
  if (rest.startsWith('${')) return 'The file is a template. Fill in its placeholders.'
  if (rest.startsWith('=')) return 'Write a colon in place of the "=".'
  if (/^.?\0/s.test(rest)) return 'The file is binary, or UTF-16 with no BOM. Save it as UTF-8.'
  const [character] = rest.slice(0, 2)
  return `${JSON.stringify(character)} cannot be here. Remove it, or put the text in quotes.`
}

const escapePattern =
  /\\(?:([0-7]{1,3})|[xX]([\da-fA-F]{1,2})|u([\da-fA-F]{4})|U([\da-fA-F]{8})|(.))/g
const namedEscapes = new Map(
  Object.entries({ a: '\x07', b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v' }),
)

/** Bytes, since numeric escapes may spell one character between them, even across two strings. */
function unescapeString({ text, line }: Token, fileName: string): Buffer {
  const parts: Uint8Array[] = []
  let done = 0
  for (const match of text.matchAll(escapePattern)) {
    const bytes = bytesOfEscape(match)
    if (bytes === undefined) {
      throw syntaxError(fileName, line, `${match[0]} is no escape. Write a backslash as \\\\.`)
    }
    parts.push(Buffer.from(text.slice(done, match.index)), bytes)
    done = match.index + match[0].length
  }
  return Buffer.concat([...parts, Buffer.from(text.slice(done))])
}

function bytesOfEscape([, octal, hex, short, long, letter]: RegExpMatchArray): Buffer | undefined {
  if (octal !== undefined) return Buffer.of(Number.parseInt(octal, 8))
  if (hex !== undefined) return Buffer.of(Number.parseInt(hex, 16))
  if (letter !== undefined) {
    const meaning = `\\'"?`.includes(letter) ? letter : namedEscapes.get(letter)
    return meaning === undefined ? undefined : Buffer.from(meaning)
  }
  const codePoint = Number.parseInt(short ?? long ?? '', 16)
  return codePoint <= 0x10ffff ? Buffer.from(String.fromCodePoint(codePoint)) : undefined
}
