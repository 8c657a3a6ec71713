// Splits a template into tokens, with Jinja's `trim_blocks` and `lstrip_blocks` on.
import { hexEscape } from './printing.js'
import { space, strip } from './strings.js'
import { fail, table } from './values.js'

export interface Token {
  readonly kind: 'data' | 'name' | 'string' | 'int' | 'float' | 'sign' | 'end'
  readonly text: string
  /** Where it starts in the source. */
  readonly at: number
}

const blockEnd = (sign: string): string => String.raw`\+${sign}\}|-${sign}\}${space}*|${sign}\}\n?`
const digits = String.raw`\d+(?:_\d+)*`
const patterns = {
  opening: /\{([{%#])([-+]?)/g,
  raw: new RegExp(String.raw`\s*raw\s*(?:-%\}${space}*|%\})`, 'uy'),
  rawEnd: new RegExp(String.raw`\{%([-+]?)\s*endraw\s*(?:${blockEnd('%')})`, 'ug'),
  commentEnd: new RegExp(blockEnd('#'), 'ug'),
  '%}': new RegExp(blockEnd('%'), 'uy'),
  '}}': new RegExp(String.raw`-\}\}${space}*|\}\}`, 'uy'),
  inTag: new RegExp(
    [
      `${space}+`,
      String.raw`(?<float>(?<!\.)${digits}(?:(?:\.${digits})?e[-+]?${digits}|\.${digits}))`,
      String.raw`(?<int>0b[01_]+|0o[0-7_]+|0x[\da-f_]+|[1-9](?:_?\d)*|0(?:_?0)*)`,
      String.raw`(?<name>[\p{XID_Start}_]\p{XID_Continue}*)`,
      String.raw`(?<string>'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*")`,
      String.raw`(?<sign>\*\*|//|[=!<>]=|[-+*/%~[\](){}<>=.:|,])`,
    ].join('|'),
    'isuy',
  ),
}

/** The tokens of a template, and how far a parser has read them. */
export class Tokens {
  readonly all: Token[] = []
  readonly #source: string
  /** Where in the source the last thing was read. */
  #at = 0
  #next = 0

  constructor(source: string) {
    this.#source = source.replace(/\r\n?/g, '\n').replace(/\n$/, '')
  }

  get line(): number {
    return this.#source.slice(0, this.#at).split('\n').length
  }

  peek(ahead = 0): Token {
    return this.all[this.#next + ahead] ?? { kind: 'end', text: '', at: this.#source.length }
  }

  take(kind?: Token['kind']): Token {
    const token = this.peek()
    if (kind !== undefined && token.kind !== kind) this.unexpected(`a ${kind}`)
    this.#at = token.at
    this.#next += 1
    return token
  }

  /** `words` are names or signs, with spaces between. */
  sees(words: string): boolean {
    return words.split(' ').every((word, ahead) => {
      const { kind, text } = this.peek(ahead)
      return text === word && (kind === 'name' || kind === 'sign')
    })
  }

  skips(words: string): boolean {
    if (!this.sees(words)) return false
    for (const _ of words.split(' ')) this.take()
    return true
  }

  expect(words: string): void {
    if (!this.skips(words)) this.unexpected(words)
  }

  unexpected(wanted: string): never {
    const { kind, text } = this.take()
    return fail(`expected ${wanted}, but found ${kind === 'end' ? 'the end' : text}`)
  }

  scan(): void {
    while (this.#at < this.#source.length) {
      const [, bracket] = this.#dataUntil('opening') ?? []
      if (bracket === '#') this.#match('commentEnd') ?? fail('a comment is not closed')
      else if (bracket === '%' && this.#match('raw')) {
        this.#dataUntil('rawEnd') ?? fail('raw is not closed')
      } else if (bracket !== undefined) this.#tag(`{${bracket}`, bracket === '%' ? '%}' : '}}')
    }
  }

  #match(name: keyof typeof patterns): RegExpExecArray | null {
    const pattern = patterns[name]
    pattern.lastIndex = this.#at
    const found = pattern.exec(this.#source)
    if (found) this.#at = pattern.lastIndex
    return found
  }

  #dataUntil(name: 'opening' | 'rawEnd'): RegExpExecArray | null {
    const at = this.#at
    const tag = this.#match(name)
    let text = this.#source.slice(at, tag?.index)
    if (tag === null) this.#at = this.#source.length
    else if (tag.at(-1) === '-') text = strip(text, 'right')
    else if (tag.at(-1) !== '+' && tag[1] !== '{') {
      const lineStart = text.lastIndexOf('\n') + 1
      const startsLine = lineStart > 0 || (this.#source[at - 1] ?? '\n') === '\n'
      if (startsLine && strip(text.slice(lineStart), 'left') === '') text = text.slice(0, lineStart)
    }
    if (text !== '') this.all.push({ kind: 'data', text, at })
    return tag
  }

  #tag(opening: string, closing: '%}' | '}}'): void {
    this.all.push({ kind: 'sign', text: opening, at: this.#at })
    let [braces, at] = [0, this.#at]
    for (; braces > 0 || !this.#match(closing); at = this.#at) {
      const { 0: text, groups = {} } =
        this.#match('inTag') ??
        fail(`expected ${closing}, but found ${this.#source[at] ?? 'the end'}`)
      const kind = Object.keys(groups).find((it) => groups[it]) as Token['kind'] | undefined
      if (text === '{' || text === '}') braces += text === '{' ? 1 : -1
      if (kind) this.all.push({ kind, text: kind === 'string' ? unquoted(text) : text, at })
    }
    this.all.push({ kind: 'sign', text: closing, at })
  }
}

const escapes = table({ '\n': '', a: '\x07', b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v' })
const escapeSequence = /\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|[0-7]{1,3}|.)/gsu

function unquoted(literal: string): string {
  return literal.slice(1, -1).replace(escapeSequence, (whole, code: string) => {
    if (/^[0-7]/.test(code)) return String.fromCodePoint(Number.parseInt(code, 8))
    if (/^[xuU]./.test(code)) return String.fromCodePoint(Number.parseInt(code.slice(1), 16))
    if (/[xuUN]/.test(code)) fail(`the escape ${whole} is not supported`)
    // Jinja writes such a character as an escape first, whose backslash this one then takes.
    if (code > '\x7f') return hexEscape(code)
    return escapes.get(code) ?? (/['"\\]/.test(code) ? code : whole)
  })
}
