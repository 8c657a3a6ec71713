// handlers/shared/nesting.ts is its twin, since handlers import no code of the server's.
import { ServeError } from '../core/errors.js'

/** Far below the depth at which code that walks a value runs out of stack. */
export const deepestJson = 256

/** Refuses a JSON text that nests too deeply. Parsing it would take seconds to tell. */
export function checkNesting(json: string): void {
  // Most bodies have too few brackets to need the slower look at every character.
  if (countOf('[', json) + countOf('{', json) <= deepestJson) return
  let depth = 0
  for (let at = 0; at < json.length; at++) {
    const character = json[at]
    if (character === '"') {
      for (at++; at < json.length && json[at] !== '"'; at++) if (json[at] === '\\') at++
    } else if (character === ']' || character === '}') {
      depth--
    } else if ((character === '[' || character === '{') && ++depth > deepestJson) {
      throw new ServeError(
        'BAD_REQUEST',
        `The JSON is nested more than ${deepestJson} levels deep, which is the limit. Flatten it.`,
      )
    }
  }
}

/** Stops counting once it is over the limit. */
function countOf(bracket: string, json: string): number {
  let count = 0
  let at = json.indexOf(bracket)
  for (; at !== -1 && count <= deepestJson; count++) at = json.indexOf(bracket, at + 1)
  return count
}
