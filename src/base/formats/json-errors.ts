// Says why a text is not JSON, in terms of what its author did.
import { badRequest, messageOf } from '../core/errors.js'
import { parseRequestJson } from './body.js'
import {
  isLfsPointer,
  isUnmarkedUtf16,
  lfsPointerProblem,
  unmarkedUtf16Problem,
} from './text-file.js'

/** As `parseRequestJson`, for a body that must be JSON. `advice` ends the error. */
export function requireJson(text: string, advice = ''): unknown {
  try {
    return parseRequestJson(text)
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error
    throw badRequest(`The body is not valid JSON: ${explainJsonError(text, error)}${advice}`)
  }
}

const strings = /"[^"\\]*(?:\\.[^"\\]*)*"?/g

/** Enough for a hint, and it bounds the work on a large body. */
const searchedCharacters = 1_000_000

/** Each is looked for outside the strings. */
const commonMistakes: readonly (readonly [RegExp, string])[] = [
  [/^\s*</, 'It looks like a web page or XML.'],
  [/^\s*```/, 'Remove the Markdown fence around it.'],
  [/\/[/*]|#/, 'JSON allows no comments.'],
  [/['“”]/, 'JSON needs straight double quotes.'],
  [/,\s*[\]}]/, 'JSON allows no comma after the last item.'],
  [/\u00a0/, 'Replace its no-break spaces with plain ones.'],
]

/** Completes "... is not valid JSON: ", for the `error` that parsing `text` gave. */
export function explainJsonError(text: string, error: unknown): string {
  if (text.trim() === '') return 'it is empty.'
  if (isLfsPointer(text)) return `it is ${lfsPointerProblem}`
  if (isUnmarkedUtf16(text)) return `it is ${unmarkedUtf16Problem}`
  const reason = messageOf(error)
    .replace(/\s+/g, ' ')
    .replace(/ is not valid JSON$/, '')
    .replace(/at position (\d+).*/, (_, position) => placeOf(text, Number(position)))
  const bare = text.slice(0, searchedCharacters).replace(strings, '""')
  const hint = commonMistakes.find(([pattern]) => pattern.test(bare))?.[1]
  return hint === undefined ? `${reason}.` : `${reason}. ${hint}`
}

/** parse-json would do this, but cannot be loaded on first use from synchronous code. */
function placeOf(text: string, position: number): string {
  let [line, start] = [1, 0]
  for (let at = text.indexOf('\n'); at !== -1 && at < position; at = text.indexOf('\n', start)) {
    line++
    start = at + 1
  }
  return `on line ${line}, column ${position - start + 1}`
}
