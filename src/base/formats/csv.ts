// CSV as RFC 4180 has it, with any line ends. A record spans lines where a quoted cell does.
import { createRequire } from 'node:module'
import type Papa from 'papaparse'
import { badRequest } from '../core/errors.js'

export const csvType = 'text/csv'

type Cell = string | number | bigint | boolean | null

let papa: typeof Papa | undefined

function library(): typeof Papa {
  papa ??= createRequire(import.meta.url)('papaparse') as typeof Papa
  return papa
}

function parse(record: string, delimiter: string): Papa.ParseResult<string[]> {
  return new (library().Parser)({ delimiter, newline: '\n' }).parse(record, 0, false)
}

/** Whether a quoted cell is open after this line, which has no line end. Throws at a stray quote. */
export function endsInQuotes(line: string, startsInQuotes: boolean, lineNumber: number): boolean {
  if (!line.includes('"')) return startsInQuotes
  const text = startsInQuotes ? `"${line}` : line
  const [error] = parse(text, ',').errors
  if (error?.code === 'MissingQuotes') return true
  // With another separator, the quote that opens a cell of several lines would pass for a letter.
  if (error === undefined && !(/[;\t]"/.test(line) && text.split('"').length % 2 === 0))
    return false
  throw notCsv(
    lineNumber,
    `a stray quote.${separatorAdvice(line) || ' Double each quote within a cell, and put the whole cell in quotes.'}`,
  )
}

export function unclosedQuote(lineNumber: number): Error {
  return notCsv(lineNumber, 'a quote that is never closed.')
}

function notCsv(lineNumber: number, problem: string): Error {
  return badRequest(`It is not valid CSV: line ${lineNumber} has ${problem}`)
}

/** Each record as it was written, with no line end. A blank line is none. */
export function csvRecords(text: string): string[] {
  const records: string[] = []
  const pieces = text.split(/(\r\n?|\n)/)
  let [record, firstLine, isOpen] = ['', 1, false]
  for (let at = 0; at < pieces.length; at += 2) {
    const line = pieces[at] as string
    if (!isOpen) firstLine = at / 2 + 1
    record = isOpen ? record + pieces[at - 1] + line : line
    isOpen = endsInQuotes(line, isOpen, at / 2 + 1)
    if (!isOpen && record.trim() !== '') records.push(record)
  }
  if (isOpen) throw unclosedQuote(firstLine)
  return records
}

/** The cells of one of `csvRecords`. */
export function csvCells(record: string, delimiter = ','): string[] {
  return parse(record, delimiter).data[0] ?? []
}

/** The text of a record that must have one column. */
export function soleCell(record: string): string {
  const cells = csvCells(record)
  // A text may hold these too, but hardly beside a bare number at its edge, or before a quote.
  const hasOthers = cells[0] === record && /^\d+[;\t]|[;\t](\d+$|")/.test(record)
  if (cells.length === 1 && !hasOthers) return cells[0] as string
  throw badRequest(
    `A row has ${hasOthers ? 'several' : cells.length} columns, but the model takes one. Leave out the others, and put a text that has a separator in quotes.${separatorAdvice(record)}`,
  )
}

/** Spreadsheets in many languages save CSV with semicolons, and with a decimal comma. */
export function separatorAdvice(text: string): string {
  const found = /[;\t]/.exec(text)?.[0]
  if (found === undefined) return ''
  return ` If ${found === ';' ? 'semicolons' : 'tabs'} separate the columns, use commas, and a point for decimals.`
}

/** A text that a spreadsheet would run as a formula gets an apostrophe first. */
export function toCsvRecord(cells: readonly Cell[]): string {
  const record = library().unparse([cells], {
    escapeFormulae: /^(?!-Infinity$)\s*[-=+@＝＋－＠]/,
    // A spreadsheet in another language would start a new cell at a semicolon or a tab.
    quotes: (cell: unknown) => typeof cell === 'string' && /^'|[;\t]/.test(cell),
  })
  // A blank line would be no record.
  return record || '""'
}

/** Rewrites a record as `toCsvRecord` does, with its numbers as they are. */
export function withoutFormulas(record: string): string {
  const signedNumber = /^\s*[-+](?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf|infinity)$/i
  return (
    csvCells(record)
      .map((cell) => (cell === '' || signedNumber.test(cell) ? cell : toCsvRecord([cell])))
      .join() || '""'
  )
}

/** A result's values in order. Scores come highest first, so only their labels say which is which. */
export function resultCells(value: unknown, minScores = 2): Cell[] {
  if (typeof value !== 'object' || value === null) return [value as Cell]
  const members = Object.entries(value)
  const isScores =
    !Array.isArray(value) &&
    members.length >= minScores &&
    members.every(([, it]) => typeof it === 'number')
  const values: unknown[] = isScores ? members.flat() : Object.values(value)
  return values.flatMap((it) => resultCells(it, minScores))
}
