import { readFile } from 'node:fs/promises'
import { Properties } from 'properties-file/parser'
import { messageOf, ServeError, systemCodeOf } from '../core/errors.js'
import { decodeText } from '../formats/text.js'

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

/** Java's syntax, except that a `#` after white space starts a comment anywhere on a line. */
export function parseProperties(source: string, fileName: string): Entry[] {
  if (source.includes('\0')) {
    throw new ServeError(
      'INVALID_CONFIG',
      `${fileName} is not a valid properties file`,
      'It is not text, or is UTF-16 with no BOM. Save it as UTF-8.',
    )
  }
  // Web pages paste no-break spaces. Editors hide white space after a backslash, and Java would end the value there.
  const tidied = source.replaceAll('\u00a0', ' ').replace(/\\[ \t]+(?=\r|\n)/g, '\\')
  try {
    return new Properties(tidied).nodes
      .filter((node) => node.type === 'property')
      .map(({ key, value, separatorTrailing, startingLineNumber }) => ({
        key,
        value: withoutComment(separatorTrailing + value),
        origin: `${fileName}:${startingLineNumber}`,
      }))
  } catch (error) {
    throw new ServeError(
      'INVALID_CONFIG',
      `${fileName} is not a valid properties file`,
      `${messageOf(error)}. A backslash in a value must be doubled.`,
    )
  }
}

/** A `#` inside double quotes is text. */
function withoutComment(value: string): string {
  const comment = [...value.matchAll(/"[^"]*"|(?:^|\s)#/g)].find(([match]) => match[0] !== '"')
  return value.slice(0, comment?.index).trim()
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
