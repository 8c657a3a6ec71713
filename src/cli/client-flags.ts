// The flags of the commands that call a running server.

import { InvalidArgumentError, Option } from 'commander'
import { collect } from './repeated-flags.js'

/** SageMaker spells them "Line" and "None". */
export function parseSplit(text: string): 'line' | 'none' {
  const split = text.toLowerCase()
  if (split === 'line' || split === 'none') return split
  throw new InvalidArgumentError('It takes line or none.')
}

export function wholeNumber(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text)
    throw new InvalidArgumentError(`It takes a whole number from ${least} to ${most}.`)
  }
}

export function headerOption(): Option {
  return new Option(
    '-H, --header <header>',
    '"Name: value", or @FILE with one on each line; may be repeated',
  ).argParser(collect)
}

export interface HeaderFlags {
  readonly header?: readonly string[]
  readonly contentType?: string
}

export async function readTarget(
  address: string,
  { header = [], contentType }: HeaderFlags,
): Promise<{ url: URL; headers: Readonly<Record<string, string>> }> {
  const { parseHeaders, parseUrl } = await import('../client/target.js')
  const url = parseUrl(address)
  return {
    url,
    headers: parseHeaders(contentType ? [...header, `content-type: ${contentType}`] : header),
  }
}
