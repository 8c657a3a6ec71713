import { ServeError } from '../core/errors.js'

export interface Token {
  readonly kind: 'word' | 'string' | 'mark' | 'end'
  /** A string's is what lies between its quotes, with the escapes still in it. */
  readonly text: string
  readonly line: number
}

const kinds = ['word', 'string', 'mark'] as const
const tokenPattern =
  /\s+|#[^\n]*|(?<word>[\w.+-]+)|(?<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|(?<mark>[{}<>[\]:,;])/y

export function syntaxError(fileName: string, line: number, detail: string): ServeError {
  return new ServeError('INVALID_CONFIG', `${fileName}:${line}: not valid protobuf text`, detail)
}

/** Splits protobuf text into tokens, without its spaces and comments. The last is always `end`. */
export function tokenize(source: string, fileName: string): Token[] {
  const text = source.replace(/\r\n?/g, '\n')
  const pattern = new RegExp(tokenPattern)
  const tokens: Token[] = []
  let line = 1
  while (pattern.lastIndex < text.length) {
    const offset = pattern.lastIndex
    const match = pattern.exec(text)
    if (match === null) throw syntaxError(fileName, line, explainStray(text.slice(offset)))
    const [found] = match
    const kind = kinds.find((name) => match.groups?.[name] !== undefined)
    if (kind === undefined) line += found.split('\n').length - 1
    else tokens.push({ kind, text: kind === 'string' ? found.slice(1, -1) : found, line })
  }
  tokens.push({ kind: 'end', text: '', line })
  return tokens
}

function explainStray(rest: string): string {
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
export function unescapeString({ text, line }: Token, fileName: string): Buffer {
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
