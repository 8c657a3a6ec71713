/** The end of a text that is cut off. */
export type Side = 'left' | 'right'

/** A word that is cut in two may change this many tokens next to the cut. */
const unsettledTokens = 100
const usualCharactersPerToken = 5
const mostCharactersPerToken = 100

/** How much of a text is ever read for `wanted` tokens. */
export function readableCharacters(wanted: number): number {
  return (wanted + unsettledTokens) * mostCharactersPerToken
}

/**
 * Tokenizes only as much of `text` as gives `wanted` settled tokens, so that a huge text costs
 * little more than the part that is kept. The result may hold more than `wanted`.
 */
export function tokensWithin(
  text: string,
  wanted: number,
  side: Side,
  tokenize: (text: string) => string[],
): string[] {
  const needed = wanted + unsettledTokens
  const readable = Math.min(text.length, readableCharacters(wanted))
  for (let window = needed * usualCharactersPerToken; ; window *= 2) {
    const length = Math.min(window, readable)
    const tokens = tokenize(side === 'right' ? text.slice(0, length) : text.slice(-length))
    if (length === readable || tokens.length >= needed) return tokens
  }
}

/** How many tokens each text of a pair may keep: the longer one gives way first. */
export function pairShares(first: number, second: number, room: number): [number, number] {
  const shorter = Math.min(first, second, Math.floor(room / 2))
  return first > second ? [room - shorter, shorter] : [shorter, room - shorter]
}
