// Rows as CSV or JSON Lines, which is how SageMaker sends them.

import { isRecord, sum } from '../../src/base/core/collections.js'
import { badRequest } from '../../src/base/core/errors.js'
import { elementCount, type TensorInput, type TensorMetadata } from '../../src/base/core/tensor.js'
import { anything, flag } from '../../src/base/core/values.js'
import { clientFields } from '../../src/base/formats/client-fields.js'
import { csvCells, csvRecords, separatorAdvice, soleCell } from '../../src/base/formats/csv.js'
import { readFields } from '../../src/base/formats/fields.js'
import { requireJson } from '../../src/base/formats/json-errors.js'
import { describeTensor } from '../shared/loading.js'

/** The columns are assigned to the inputs in the model's order. */
export function fromCsv(
  csv: string,
  signature: readonly TensorMetadata[],
): { inputs: Record<string, TensorInput>; rows: number } {
  const records = csvRecords(csv)
  const rows = records.map((record) => csvCells(record))
  const columns = rows[0]?.length ?? 0
  const shapes = signature.map(({ shape }) => rowShape(shape, signature.length === 1 ? columns : 1))
  const widths = shapes.map(elementCount)
  const needed = sum(widths)
  const wrong = rows.length === 0 ? [] : rows.find((row) => row.length !== needed)
  if (wrong !== undefined) {
    const advice =
      separatorAdvice(wrong.join()) || ' Send no header row, and no label or id column.'
    throw badRequest(
      `A row has ${wrong.length} columns, but the model takes ${needed}: ${signature.map(describeTensor).join(', ')}.${advice}`,
    )
  }
  if (/[;\t]/.test(csv)) {
    const isText = signature.flatMap(({ type }, at) => Array(widths[at]).fill(type === 'string'))
    for (const record of records) {
      if (needed === 1) soleCell(record)
      else rejectOtherSeparators(record, isText)
    }
  }
  const inputs: Record<string, TensorInput> = {}
  let start = 0
  for (const [position, { name, type }] of signature.entries()) {
    const end = start + (widths[position] ?? 0)
    const cells = rows.flatMap((row) => row.slice(start, end))
    const data = type === 'bool' ? cells.map((cell) => flag.parse(cell) ?? cell.trim()) : cells
    inputs[name] = { type, data, dims: [rows.length, ...(shapes[position] ?? [])] }
    start = end
  }
  return { inputs, rows: rows.length }
}

/** "tea;1,5" has two columns by its comma too, so a row that either reading fits is rejected. */
function rejectOtherSeparators(record: string, isText: readonly boolean[]): void {
  const bare = record.replace(/"[^"]*"/g, '"')
  const cutsDecimal = /[;\t][-+]?[\d.]+,\d|\d,\d+[;\t]/.test(bare)
  const isValue = (cell: string, at: number): boolean =>
    isText[at] || /^[-+\d.,e\s'%]*$|^(true|false|nan|-?inf(inity)?)$/i.test(cell.trim())
  const fits = (separator: string): boolean => {
    const cells = csvCells(record, separator)
    return cells.length === isText.length && cells.every(isValue)
  }
  if (!/[;\t]/.test(bare) || !(cutsDecimal || fits(';') || fits('\t'))) return
  throw badRequest(
    `A row can be split in two ways.${separatorAdvice(bare)} If they are part of a text, put that in quotes.`,
  )
}

/** A variable axis takes the columns that the fixed ones leave. */
function rowShape(shape: TensorMetadata['shape'], columns: number): number[] {
  const axes = shape.length === 0 ? [''] : shape.slice(1)
  const fixed = elementCount(axes.filter((axis) => typeof axis === 'number'))
  const variable = axes.findIndex((axis) => typeof axis === 'string')
  return axes.map((axis, position) => {
    if (typeof axis === 'number') return axis
    return position === variable ? Math.max(1, Math.floor(columns / fixed)) : 1
  })
}

const lineSchema = { ...clientFields, features: anything }

/** Each line is an instance, bare or under `features`. A lone line may be a whole request. */
export function readJsonLines(text: string, signature: readonly TensorMetadata[]): unknown {
  const lines = text
    .split(/\r\n?|\n/)
    .filter((line) => line.trim() !== '')
    .map((line) => requireJson(line))
  const wraps = (line: unknown, key: string): boolean =>
    isRecord(line) && Object.hasOwn(line, key) && !signature.some(({ name }) => name === key)
  const [first] = lines
  if (lines.length === 1 && (wraps(first, 'inputs') || wraps(first, 'instances'))) return first
  const unwrap = (line: unknown): unknown =>
    wraps(line, 'features') ? readFields('The line', line, lineSchema).features : line
  return { instances: lines.map(unwrap) }
}
