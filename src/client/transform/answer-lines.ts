// Makes an answer into exactly one line for each record.
import { isUtf8 } from 'node:buffer'
import { parsePythonJson } from '../../formats/json.js'

/** The answer to a single record, whatever its form. */
function toOneLine(answer: Buffer): string {
  if (!isUtf8(answer)) return JSON.stringify({ b64: answer.toString('base64') })
  const lines = linesOf(answer)
  if (lines.length === 1) return lines.join('')
  const text = lines.join('\n')
  // Not parsed and written again, which would round long numbers.
  return isJson(text) ? lines.map((line) => line.trim()).join('') : JSON.stringify(text)
}

/** Undefined unless the answer has a line for each of `count` records. */
export function toLinePerRecord(answer: Buffer, count: number): string[] | undefined {
  if (count === 1) return [toOneLine(answer)]
  if (!isUtf8(answer)) return undefined
  const lines = linesOf(answer)
  // One indented JSON value may have the right number of lines by chance.
  return lines.length === count && !isJson(answer.toString()) ? lines : undefined
}

function linesOf(answer: Buffer): string[] {
  const lines = answer.toString().split(/\r\n|\n|\r/)
  if (lines.length > 1 && lines.at(-1) === '') lines.pop()
  return lines
}

function isJson(text: string): boolean {
  if (!/^\s*[[{]/.test(text)) return false
  try {
    parsePythonJson(text)
    return true
  } catch {
    return false
  }
}
