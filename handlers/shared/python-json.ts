// Python writes JSON that `JSON.parse` refuses or rounds: bare NaN and Infinity, and long integers.

export const longInteger = /(?<![\d.eE+-])-?\d{16,}(?:\.0+)?(?![\d.eE])/

/** Quotes and escapes are matched only to tell where the strings are. */
const tokens = new RegExp(String.raw`"|\\.|NaN|-?Infinity|${longInteger.source}`, 'g')

/** Puts such numbers in quotes. Tensors and settings take a quoted number as a number. */
export function quoteInexact(json: string): string {
  let quoted = ''
  let copied = 0
  let isInString = false
  for (const { 0: token, index } of json.matchAll(tokens)) {
    if (token === '"') isInString = !isInString
    else if (!isInString && !token.startsWith('\\')) {
      quoted += `${json.slice(copied, index)}"${token}"`
      copied = index + token.length
    }
  }
  return quoted + json.slice(copied)
}
