import { shorten, type TextField, TextMessage } from './text-message.js'
import { syntaxError, type Token, tokenize, unescapeString } from './text-proto-tokens.js'

/** It is parsed on the HTTP thread, so these bound the time for which a file can hold it. */
export const textProtoLimits = { bytes: 256 * 1024, depth: 32 } as const

export const textProtoTooLarge = `The file is larger than ${textProtoLimits.bytes / 1024} KiB, the limit.`

const closers: Readonly<Record<string, string>> = { '{': '}', '<': '>' }

/** Parses protobuf's text format, with no schema. Throws a `ServeError` that names the line. */
export function parseTextProto(source: string, fileName: string): TextMessage {
  if (source.length > textProtoLimits.bytes) throw syntaxError(fileName, 1, textProtoTooLarge)
  return new Parser(tokenize(source, fileName), fileName).readMessage(undefined, 0)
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
