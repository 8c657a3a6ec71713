// Makes an answer into exactly one record of output for each record of input.
import {
  csvRecords,
  csvType,
  resultCells,
  toCsvRecord,
  withoutFormulas,
} from '../../formats/csv.js'
import { mediaTypeOf } from '../../formats/forms.js'
import { parsePythonJson } from '../../formats/json.js'
import { charsetOf, decodeCharacters } from '../../formats/text.js'

export interface Answer {
  readonly body: Buffer
  readonly contentType: string | string[] | undefined
}

export interface OutputForm {
  readonly isCsv: boolean
  readonly mostRecords: number
}

/** Undefined unless the answer has one for each of `count` records. */
export function toOutputRecords(
  answer: Answer,
  count: number,
  form: OutputForm,
): string[] | undefined {
  const text = textOf(answer)
  if (text === undefined) {
    const b64 = answer.body.toString('base64')
    if (count > 1) return undefined
    return [form.isCsv ? toCsvRecord(['b64', b64]) : JSON.stringify({ b64 })]
  }
  const type = mediaTypeOf(answer.contentType)
  if (form.isCsv) return toCsv(text, type, count, form.mostRecords > 1)
  if (count === 1) return [toOneLine(text)]
  const lines = linesOf(text)
  // One indented JSON value may have the right number of lines by chance.
  return lines.length === count && !isJson(text) ? lines : undefined
}

export function failureRecord(error: string, status: number | undefined, form: OutputForm): string {
  return form.isCsv
    ? toCsvRecord(['error', status ?? null, error])
    : JSON.stringify({ error, status })
}

function textOf({ body, contentType }: Answer): string | undefined {
  try {
    return decodeCharacters(body, charsetOf(contentType))
  } catch {
    return undefined
  }
}

function toCsv(
  text: string,
  type: string,
  count: number,
  isGrouped: boolean,
): string[] | undefined {
  const whole = (): string[] | undefined => (count === 1 ? [toCsvRecord([text])] : undefined)
  if (type === 'text/plain' && !isGrouped) return whole()
  // A lone score keeps its name, which may be a class.
  const row = (value: unknown): string => toCsvRecord(resultCells(value, 1))
  try {
    const holdsJson = type.includes('json') || (type !== csvType && /^\s*[[{]/.test(text))
    const records = holdsJson
      ? (count === 1 ? [text] : linesOf(text)).map((json) => row(parsePythonJson(json)))
      : csvRecords(text).map(withoutFormulas)
    return records.length === count ? records : whole()
  } catch {
    return whole()
  }
}

/** The answer to a single record, whatever its form. */
function toOneLine(answer: string): string {
  const lines = linesOf(answer)
  if (lines.length === 1) return lines.join('')
  const text = lines.join('\n')
  // Not parsed and written again, which would change how its numbers are spelt.
  return isJson(text) ? lines.map((line) => line.trim()).join('') : JSON.stringify(text)
}

function linesOf(answer: string): string[] {
  const lines = answer.split(/\r\n|\n|\r/)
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
