// A body of several records, one to a line, and its answer with a line for each.
import { createRequire } from 'node:module'
import type Papa from 'papaparse'
import type { Headers, Payload } from '../../core/inference.js'
import { textHandlers } from '../../core/model-package.js'
import type { Callable } from '../../core/servable.js'
import { badRequest } from '../../formats/bad-request.js'
import { isLineType } from '../../formats/content-types.js'
import { mediaTypeOf } from '../../formats/forms.js'
import { parsePythonJson } from '../../formats/json.js'
import { jsonType, toJsonText } from '../../formats/payload.js'
import { decodeCharacters } from '../../formats/text.js'
import type { ItemList } from '../../service/list-calls.js'

const csvType = 'text/csv'

let papa: typeof Papa | undefined

export function holdsRecords({ 'content-type': contentType }: Headers): boolean {
  return isLineType(mediaTypeOf(contentType))
}

/** `accept` stands in for a missing `Accept`. Without `splits`, the whole body is one record. */
export function recordsIn(
  body: Buffer,
  headers: Headers,
  { first }: Callable,
  { splits, accept }: { readonly splits: boolean; readonly accept: string | undefined },
): ItemList {
  const type = mediaTypeOf(headers['content-type'])
  const text = decodeCharacters(body, String(headers['content-type']))
  if (text === undefined) {
    throw badRequest(
      'The body must be text in UTF-8. Convert it, or name its charset in the Content-Type, as in "text/csv; charset=windows-1252".',
    )
  }
  const records = (splits ? text.split(/\r\n?|\n/) : [text.trim()]).filter(
    (line) => line.trim() !== '',
  )
  if (records.length === 0) throw badRequest('The body has no records.')
  // To any handler but this one, a line of JSON is just JSON.
  const contentType =
    type === csvType || first.builtInHandler === 'tensor' || !splits ? type : jsonType
  const answerType = chooseType(headers.accept) ?? chooseType(accept) ?? type
  const isText = type === csvType && textHandlers.includes(first.builtInHandler ?? '')
  const bodyOf = (record = ''): Buffer => Buffer.from(isText ? unquoted(record) : record)
  const lines = new Array<string>(records.length)
  return {
    count: records.length,
    nameAt: (position) => `Record ${position + 1}`,
    itemAt: (position) => ({ contentType, body: bodyOf(records[position]) }),
    keep(position, answer) {
      lines[position] = answerType === csvType ? toCsvLine(answer) : toJsonLine(answer)
    },
    join: () => ({
      contentType: answerType,
      data: answerType === jsonType ? `[${lines.join(',')}]` : `${lines.join('\n')}\n`,
    }),
  }
}

/** CSV writers quote a text that has a comma, and a model would take those quotes for part of it. */
function unquoted(record: string): string {
  if (!record.startsWith('"')) return record
  const { data, errors } = csvLibrary().parse<string[]>(record, { delimiter: ',' })
  const [cell, ...others] = data.flat()
  return cell !== undefined && others.length === 0 && errors.length === 0 ? cell : record
}

function csvLibrary(): typeof Papa {
  papa ??= createRequire(import.meta.url)('papaparse') as typeof Papa
  return papa
}

function chooseType(accept: Headers[string]): string | undefined {
  const types = String(accept)
    .split(',')
    .map((it) => mediaTypeOf(it))
  return types.find((type) => type === jsonType || isLineType(type))
}

/** In JSON, a line can end only between tokens. */
function toJsonLine(answer: Payload): string {
  return toJsonText(answer)
    .trim()
    .replace(/[\r\n]\s*/g, '')
}

/** A text is taken for the line itself. Of anything else, the values in order. */
function toCsvLine(answer: Payload): string {
  const result = parsePythonJson(toJsonText(answer))
  if (typeof result === 'string' && !/[\r\n]/.test(result.trimEnd())) return result.trimEnd()
  return csvLibrary().unparse([cellsOf(result)])
}

function cellsOf(value: unknown): string[] {
  if (typeof value !== 'object') return [String(value).replace(/[\r\n]+/g, ' ')]
  if (value === null) return ['']
  const members = Object.entries(value)
  // A classifier's scores come highest first, so only their labels say which is which.
  const isScores =
    !Array.isArray(value) && members.length > 1 && members.every(([, it]) => typeof it === 'number')
  return (isScores ? members.flat() : Object.values(value)).flatMap(cellsOf)
}
