import { parseJsonOr } from '../../../../base/core/records.js'

/** A string, a list with nothing nested, an empty object, a mark, or a word. */
const tokens = /"(?:[^"\\]|\\.)*"|\[[^[\]{}"]*\]|\{\s*\}|[[\]{},:]|[^\s[\]{},:"]+/g
const deepest = 20

/** It moves only white space, since printing the parsed value would round an int64. */
export function indentJson(text: string): string {
  if (parseJsonOr(text, undefined) === undefined) return text
  let depth = 0
  const newLine = (change: number): string => {
    depth += change
    return `\n${'  '.repeat(Math.min(depth, deepest))}`
  }
  const pieces = (text.match(tokens) ?? []).map((token) => {
    if (token === '{' || token === '[') return token + newLine(1)
    if (token === '}' || token === ']') return newLine(-1) + token
    if (token === ',') return token + newLine(0)
    if (token === ':') return ': '
    return token.startsWith('[') ? token.replace(/\s+/g, '').replaceAll(',', ', ') : token
  })
  return pieces.join('')
}
