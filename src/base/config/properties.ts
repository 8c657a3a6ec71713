// Reads `config.properties`, and the loose JSON that two of its keys hold.
import { readFile } from 'node:fs/promises'
import { Properties, type PropertyNode } from 'properties-file/parser'
import { unescapeContent } from 'properties-file/unescape'
import { messageOf, ServeError, systemCodeOf } from '../core/errors.js'
import { unquote } from '../core/values.js'
import { repeatedKeyIn } from '../formats/body.js'
import { decodeText } from '../formats/text-file.js'
import { knownKeys } from './server-keys.js'

/** One key's value as written, and where. */
export interface Entry {
  readonly key: string
  readonly value: string
  readonly origin: string
}

export async function readPropertiesFile(path: string, env: NodeJS.ProcessEnv): Promise<Entry[]> {
  const bytes = await readFile(path).catch((error: unknown) => {
    throw systemCodeOf(error) === 'ENOENT'
      ? new ServeError('INVALID_CONFIG', `--ts-config file not found: ${path}`)
      : new ServeError('INVALID_CONFIG', `Cannot read ${path}`, messageOf(error))
  })
  return parseProperties(decodeText(bytes), path).map((entry) => substituteVariables(entry, env))
}

/**
 * Java's syntax, except that a `#` after white space starts a comment anywhere on a line, and that a
 * Windows path or a regular expression keeps its single backslashes.
 */
export function parseProperties(source: string, fileName: string): Entry[] {
  const invalid = (problem: string): ServeError =>
    new ServeError('INVALID_CONFIG', `${fileName} is not a valid properties file`, problem)
  if (source.includes('\0'))
    throw invalid('It is not text, or is UTF-16 with no BOM. Save it as UTF-8.')
  // Web pages paste no-break spaces. Editors hide white space after a backslash, and Java would end the value there.
  const tidied = source.replaceAll('\u00a0', ' ').replace(/\\[ \t]+(?=\r|\n)/g, '\\')
  let nodes: PropertyNode[]
  try {
    nodes = new Properties(tidied).nodes.filter((node) => node.type === 'property')
  } catch (error) {
    throw invalid(`${messageOf(error)}. A backslash in a value must be doubled.`)
  }
  return nodes.map((node) => {
    const origin = `${fileName}:${node.startingLineNumber}`
    return { key: node.key, value: readValue(node, origin), origin }
  })
}

/** Their values have a syntax of their own, which shows any line that was lost or gained. */
const jsonKeys = ['models', 'model_snapshot']

function readValue(node: PropertyNode, origin: string): string {
  const { key, separatorChar, separatorTrailing, escapedValue } = node
  const written = withoutComment((separatorChar ? separatorTrailing : ' ') + escapedValue)
  if (jsonKeys.includes(key)) return unescapeContent(written).trim()
  if (knownKeys.includes(key)) rejectFalseContinuation(node, origin)
  return (hasPlainBackslash(written) ? written : unescapeContent(written)).trim()
}

/** A backslash after a drive's letter, or before anything that Java needs none for. */
function hasPlainBackslash(written: string): boolean {
  const escapes = /\\\\|(?<!\b[a-zA-Z]:)\\([ :=#!,"']|u[\da-fA-F]{4})/g
  return written.replace(escapes, '').includes('\\')
}

/** A Windows folder's last backslash would join the next line to its name. */
function rejectFalseContinuation({ key, rawLines }: PropertyNode, origin: string): void {
  for (const [index, next] of rawLines.slice(1).entries()) {
    if (next.trim() === '') continue
    const line = (rawLines[index] as string).slice(0, -1)
    const endsPath = /\b[a-z]:(\\|$)|\w\\\w/i.test(line) && !/[\s,|]$/.test(line)
    const [word = ''] = next.trim().split(/[\s=:]/)
    const startsEntry = /^[#!]/.test(word) || knownKeys.includes(word)
    if (!endsPath && !startsEntry && withoutComment(line) === line) continue
    throw new ServeError(
      'INVALID_CONFIG',
      `${origin}: a backslash at the end of a line joins the next one to ${key}`,
      'Remove that backslash, or write the whole value on one line, with no comment inside it.',
    )
  }
}

/** A `#` inside double quotes is text. */
function withoutComment(value: string): string {
  const comment = [...value.matchAll(/"[^"]*"|\\.|\s#/g)].find(([match]) => /^\s/.test(match))
  return value.slice(0, comment?.index)
}

function substituteVariables(entry: Entry, env: NodeJS.ProcessEnv): Entry {
  const value = entry.value.replace(/\$\$(\w+)\$\$/g, (_, name: string) => {
    const replacement = env[name]
    if (replacement !== undefined) return replacement
    throw new ServeError(
      'INVALID_CONFIG',
      `${entry.origin}: ${entry.key} uses the environment variable ${name}, which is not set`,
    )
  })
  return { ...entry, value }
}

/** A string in either quotes, a comma before a closing bracket, or a bare word and its colon. */
const token = /"(?:[^"\\]|\\.)*"|'([^']*)'|(,)\s*(?=[}\]])|([^\s"'{}[\]:,]+)(\s*:)?/g

/** TorchServe's parser takes single quotes, and none at all, as a shell's `echo` leaves it. */
export function parseLooseJson({ key, value, origin }: Entry): unknown {
  const strict = unquote(value).replace(
    token,
    (whole, quoted?: string, comma?: string, word?: string, colon?: string) => {
      if (comma !== undefined) return ''
      const text = quoted ?? word
      const isLiteral = /^(true|false|null|-?\d+(\.\d+)?(e[-+]?\d+)?)$/.test(whole)
      return text === undefined || isLiteral ? whole : JSON.stringify(text) + (colon ?? '')
    },
  )
  let parsed: unknown
  try {
    parsed = JSON.parse(strict)
  } catch (error) {
    throw new ServeError(
      'INVALID_CONFIG',
      `${origin}: ${key} is not valid JSON`,
      `${messageOf(error)}. Each of its lines but the last must end with a backslash.`,
    )
  }
  const repeated = repeatedKeyIn(strict)
  if (repeated === undefined) return parsed
  const message = `${origin}: ${repeated} is given twice in ${key}`
  throw new ServeError('INVALID_CONFIG', message, 'Merge the two.')
}
