// All the tokens of a text of any length, and their places in it.

import type { Tokenizer } from './tokenizer.js'

/** Tokenizing takes about 200 bytes a character, so a huge text is read in pieces of this size. */
const pieceLength = 2 ** 16
/** Read on both sides of a piece, so that a word across its edge gets the tokens of the whole word. */
const margin = 2 ** 10

/** The numbers that are kept for each token. */
const columns = { id: 0, start: 1, end: 2, startsWord: 3 }
const width = Object.keys(columns).length

/** It has no special tokens around it. Places count code points, as Python's do. */
export class TokenizedText {
  /** How many tokens it has. */
  readonly length: number
  readonly slice: CodePoints['slice']
  readonly #table: Uint32Array

  private constructor({ slice }: CodePoints, table: Uint32Array) {
    this.length = table.length / width
    this.slice = slice
    this.#table = table
  }

  static async of(text: string, tokenizer: Tokenizer): Promise<TokenizedText> {
    const characters = codePointsOf(text)
    const pieces: Uint32Array[] = []
    for (let from = 0; from < characters.length; from += pieceLength) {
      const to = from + pieceLength < characters.length ? from + pieceLength : Infinity
      const shift = Math.max(0, from - margin)
      const piece = { text: characters.slice(shift, to + margin) }
      const tokens = await tokenizer.tokenize(piece, { addSpecialTokens: false })
      const kept: number[] = []
      for (const [at, { id, start, end, word }] of tokens.entries()) {
        if (shift + start < from || shift + start >= to) continue
        const startsWord = word === undefined || word !== tokens[at - 1]?.word
        kept.push(id, shift + start, shift + end, Number(startsWord))
      }
      pieces.push(Uint32Array.from(kept))
    }
    const table = new Uint32Array(pieces.reduce((total, { length }) => total + length, 0))
    let filled = 0
    for (const piece of pieces) {
      table.set(piece, filled)
      filled += piece.length
    }
    return new TokenizedText(characters, table)
  }

  /** One of the numbers of the token at `index`. `startsWord` is 0 or 1. */
  get(column: keyof typeof columns, index: number): number {
    return this.#table[index * width + columns[column]] as number
  }

  ids({ from, to }: TokenRange = { from: 0, to: this.length }): number[] {
    return Array.from({ length: to - from }, (_, at) => this.get('id', from + at))
  }
}

/** The tokens from the index `from` up to, but without, `to`. */
export interface TokenRange {
  readonly from: number
  readonly to: number
}

interface CodePoints {
  readonly length: number
  slice(start: number, end: number): string
}

/** JavaScript's own indices count UTF-16 units, and an emoji has two. */
export function codePointsOf(text: string): CodePoints {
  if (!/[\u{10000}-\u{10ffff}]/u.test(text))
    return { length: text.length, slice: (start, end) => text.slice(start, end) }
  const units = new Uint32Array(text.length + 1)
  let length = 0
  for (const character of text) {
    units[length + 1] = (units[length] as number) + character.length
    length++
  }
  const unitAt = (place: number) => units[Math.min(place, length)]
  return { length, slice: (start, end) => text.slice(unitAt(start), unitAt(end)) }
}
