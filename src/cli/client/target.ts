// The URL and the headers of a command that calls a server, from its arguments.
import { readFileSync } from 'node:fs'
import { validateHeaderName, validateHeaderValue } from 'node:http'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { redactUrl } from '../../base/formats/messages.js'
import { decodeText } from '../../base/formats/text-file.js'
import type { Headers } from './endpoint.js'

const setByTheClient = /^(connection|content-length|expect|keep-alive|transfer-encoding|upgrade)$/

export interface HeaderFlags {
  /** Each is `Name: value`, or `@FILE` with one such on each line. No message quotes a value. */
  readonly header?: readonly string[]
  readonly contentType?: string
}

export function parseTarget(address: string, flags: HeaderFlags): { url: URL; headers: Headers } {
  const { header = [], contentType } = flags
  const url = parseUrl(address)
  const lines = header.flatMap((flag) => (flag.startsWith('@') ? linesIn(flag.slice(1)) : [flag]))
  if (contentType) lines.push(`content-type: ${contentType}`)
  return { url, headers: Object.fromEntries(lines.map(parseHeader)) }
}

function parseUrl(text: string): URL {
  // As curl does, take "localhost:8080/..." for http.
  const whole = /^[\w.-]+:\d+(\/|$)/.test(text) ? `http://${text}` : text
  if (/^https?:\/\//i.test(whole) && URL.canParse(whole)) return new URL(whole)
  const detail = 'Write it as http://127.0.0.1:8080/predictions/MODEL.'
  throw new ServeError('USAGE', `"${redactUrl(text)}" is not an http(s) URL`, detail)
}

function linesIn(path: string): string[] {
  try {
    return decodeText(readFileSync(path))
      .split(/[\r\n]/)
      .filter((line) => line.trim() !== '')
  } catch (error) {
    throw new ServeError('USAGE', `Cannot read the headers in ${path}: ${messageOf(error)}`)
  }
}

function parseHeader(line: string): [name: string, value: string] {
  const colon = line.indexOf(':')
  const name = line.slice(0, Math.max(colon, 0)).trim().toLowerCase()
  const value = line.slice(colon + 1).trim()
  try {
    validateHeaderName(name)
    validateHeaderValue(name, value)
  } catch {
    const detail = 'Write it as --header "Authorization: Bearer KEY", in ASCII and on one line.'
    throw new ServeError('USAGE', 'A header is not valid', detail)
  }
  if (setByTheClient.test(name)) throw new ServeError('USAGE', `--header cannot set ${name}.`)
  return [name, value]
}
