// Which tokens of a text or a pair are kept, as the Rust library's `longest_first` has it.

/** The end of a text that is cut off. */
export type Side = 'left' | 'right'

/** Tokenizing takes about 200 bytes a character, so a huge text is read in pieces of this size. */
const pieceLength = 2 ** 17

/** A word that is cut in two may change this many tokens next to the cut. */
const unsettledTokens = 100

type Counter = (text: string) => Promise<number>

/** All of `text`, or a part of it that has well over `wanted` tokens. */
export async function partToRead(
  text: string,
  wanted: number,
  side: Side,
  count: Counter,
): Promise<string> {
  for (let length = pieceLength; length < text.length; length *= 4) {
    const part = side === 'right' ? text.slice(0, length) : text.slice(-length)
    if ((await count(part)) > wanted + unsettledTokens) return part
  }
  return text
}

/** Pieces end before a space, where no token is split. */
export async function countInPieces(text: string, count: Counter): Promise<number> {
  let total = 0
  for (let start = 0; start < text.length; ) {
    const limit = start + pieceLength
    const space = limit < text.length ? text.slice(start, limit).lastIndexOf(' ') : -1
    const end = space > 0 ? start + space : limit
    total += await count(text.slice(start, end))
    start = end
  }
  return total
}

/** How many tokens each text of a pair may keep: the longer one gives way first. */
export function pairShares(first: number, second: number, room: number): [number, number] {
  const shorter = Math.min(first, second, Math.floor(room / 2))
  return first > second ? [room - shorter, shorter] : [shorter, room - shorter]
}
