import { badRequest } from '../core/errors.js'

/** Far below the depth at which code that walks a value runs out of stack. */
export const deepestJson = 256

/** Refuses a JSON text that nests too deeply. Parsing it would take seconds to tell. */
export function checkNesting(json: string): void {
  if (json.length <= deepestJson) return
  const nextQuote = finder(json, '"')
  const nextEscape = finder(json, '\\')
  const finders = [nextQuote, ...Array.from('[]{}', (bracket) => finder(json, bracket))]
  let depth = 0
  for (let from = 0; ; ) {
    let at = json.length
    for (const next of finders) at = Math.min(at, next(from))
    if (at === json.length) return
    from = at + 1
    if (json[at] === '"') {
      while (nextEscape(from) < nextQuote(from)) from = nextEscape(from) + 2
      from = nextQuote(from) + 1
    } else if (json[at] === ']' || json[at] === '}') {
      depth--
    } else if (++depth > deepestJson) {
      throw badRequest(
        `The JSON is nested more than ${deepestJson} levels deep, which is the limit. Flatten it.`,
      )
    }
  }
}

/**
 * Gives the next place of `character`, or the text's length, for a `from` that never decreases. A look
 * at every character would add half to the time that a tensor takes to parse.
 */
function finder(text: string, character: string): (from: number) => number {
  let at = -1
  return (from) => {
    if (at < from) at = text.indexOf(character, from)
    if (at === -1) at = text.length
    return at
  }
}
