// Rows as CSV or JSON Lines, which is how SageMaker sends them.
import { createRequire } from 'node:module'
import type Papa from 'papaparse'
import type { HandlerRequest } from '../../src/core/handler.js'
import { isRecord } from '../../src/core/records.js'
import type { TensorInput, TensorMetadata } from '../../src/core/tensor.js'
import { flag, parsed } from '../../src/formats/fields.js'
import { badRequest } from '../shared/errors.js'
import { describeTensor } from '../shared/session.js'
import { unicodeText } from '../shared/unicode.js'
import { parseJson } from './read-json.js'

let papa: typeof Papa | undefined

export function isCsv({ headers }: HandlerRequest): boolean {
  return /^text\/csv\b/i.test(String(headers['content-type']))
}

export function isJsonLines({ headers }: HandlerRequest): boolean {
  return /^application\/(x-)?(jsonlines|jsonl|ndjson)\b/i.test(String(headers['content-type']))
}

/** The columns are dealt to the inputs in the model's order. */
export function fromCsv(
  request: HandlerRequest,
  signature: readonly TensorMetadata[],
): { inputs: Record<string, TensorInput>; rows: number } {
  const rows = csvRows(textOf(request))
  const columns = rows[0]?.length ?? 0
  const shapes = signature.map(({ shape }) => rowShape(shape, signature.length === 1 ? columns : 1))
  const widths = shapes.map((shape) => shape.reduce((product, size) => product * size, 1))
  const needed = widths.reduce((sum, width) => sum + width, 0)
  const wrong = rows.length === 0 ? [] : rows.find((row) => row.length !== needed)
  if (wrong !== undefined) {
    const advice =
      separatorAdvice(wrong.join()) || ' Send no header row, and no label or id column.'
    throw badRequest(
      `A row has ${wrong.length} columns, but the model takes ${needed}: ${signature.map(describeTensor).join(', ')}.${advice}`,
    )
  }
  const inputs: Record<string, TensorInput> = {}
  let start = 0
  for (const [position, { name, type }] of signature.entries()) {
    const end = start + (widths[position] ?? 0)
    const cells = rows.flatMap((row) => row.slice(start, end))
    const data = type === 'bool' ? cells.map((cell) => parsed(flag, cell) ?? cell.trim()) : cells
    inputs[name] = { type, data, dims: [rows.length, ...(shapes[position] ?? [])] }
    start = end
  }
  return { inputs, rows: rows.length }
}

/** A row of empty cells is a row, since leaving it out would shift the answers to those after it. */
function csvRows(text: string): string[][] {
  papa ??= createRequire(import.meta.url)('papaparse') as typeof Papa
  const rows: string[][] = []
  let start = 0
  papa.parse<string[]>(text, {
    delimiter: ',',
    step({ data, errors: [error], meta }) {
      if (error !== undefined) {
        throw badRequest(`The body is not valid CSV: ${error.message}.${separatorAdvice(text)}`)
      }
      if (text.slice(start, meta.cursor).trim() !== '') rows.push(data)
      start = meta.cursor
    },
  })
  return rows
}

/** Spreadsheets in many languages save CSV with semicolons, and with a decimal comma. */
function separatorAdvice(text: string): string {
  const found = /[;\t]/.exec(text)?.[0]
  if (found === undefined) return ''
  return ` If ${found === ';' ? 'semicolons' : 'tabs'} separate the columns, use commas, and a point for decimals.`
}

/** A variable axis takes the columns that the fixed ones leave. */
function rowShape(shape: TensorMetadata['shape'], columns: number): number[] {
  const axes = shape.length === 0 ? [''] : shape.slice(1)
  const fixed = axes.reduce(
    (product: number, axis) => product * (typeof axis === 'number' ? axis : 1),
    1,
  )
  const variable = axes.findIndex((axis) => typeof axis === 'string')
  return axes.map((axis, position) => {
    if (typeof axis === 'number') return axis
    return position === variable ? Math.max(1, Math.floor(columns / fixed)) : 1
  })
}

/** Each line is an instance, bare or under `features`. A lone line may be a whole request. */
export function readJsonLines(
  request: HandlerRequest,
  signature: readonly TensorMetadata[],
): unknown {
  const lines = textOf(request)
    .split('\n')
    .filter((line) => line.trim() !== '')
    .map((line) => parseJson(line))
  const wraps = (line: unknown, key: string): line is Record<string, unknown> =>
    isRecord(line) && Object.hasOwn(line, key) && !signature.some(({ name }) => name === key)
  const [first] = lines
  if (lines.length === 1 && (wraps(first, 'inputs') || wraps(first, 'instances'))) return first
  return { instances: lines.map((line) => (wraps(line, 'features') ? line.features : line)) }
}

function textOf({ body, bytes }: HandlerRequest): string {
  const text = typeof body === 'string' ? body : unicodeText(bytes)
  if (text !== undefined) return text
  throw badRequest(
    'The body must be text in UTF-8. Convert it, or name its charset in the Content-Type.',
  )
}
