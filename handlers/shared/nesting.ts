// The twin of src/formats/nesting.ts, for the JSON that the server leaves to a handler to parse.
import { badRequest } from './errors.js'

const deepestJson = 256

/** Refuses a JSON text that nests too deeply. Parsing it would take seconds to tell. */
export function checkNesting(json: string): void {
  let depth = 0
  for (let at = 0; at < json.length; at++) {
    const character = json[at]
    if (character === '"') {
      for (at++; at < json.length && json[at] !== '"'; at++) if (json[at] === '\\') at++
    } else if (character === ']' || character === '}') {
      depth--
    } else if ((character === '[' || character === '{') && ++depth > deepestJson) {
      throw badRequest(
        `The JSON is nested more than ${deepestJson} levels deep, which is the limit. Flatten it.`,
      )
    }
  }
}
