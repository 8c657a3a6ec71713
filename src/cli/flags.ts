// Parsers and options that several commands share.
import { InvalidArgumentError, Option } from 'commander'

/** For a flag that may be repeated. */
export function collect(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value]
}

/** For a flag that may be repeated, and whose values are comma-separated lists. */
export function addToList(list: string, earlier: readonly string[] = []): string[] {
  return [...earlier, ...list.split(',').map((item) => item.trim())].filter(Boolean)
}

export function wholeNumber(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text)
    throw new InvalidArgumentError(`It takes a whole number from ${min} to ${max}.`)
  }
}

/** Of a transform: each request in flight takes a connection, and memory. */
export const maxConcurrency = 1000

export type Split = 'line' | 'none'

/** SageMaker spells them "Line" and "None". */
export function parseSplit(text: string): Split {
  const split = text.toLowerCase()
  if (split === 'line' || split === 'none') return split
  throw new InvalidArgumentError('It takes line or none.')
}

export interface HeaderFlags {
  /** Each is `Name: value`, or `@FILE` with one header on each line. */
  readonly header?: readonly string[]
  readonly contentType?: string
}

export function headerOption(): Option {
  const help = '"Name: value", or @FILE with one on each line; may be repeated'
  return new Option('-H, --header <header>', help).argParser(collect)
}
