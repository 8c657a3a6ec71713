import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { messageOf } from './errors.js'
import { type Fields, readFields, type Schema } from './fields.js'
import { unicodeText } from './unicode.js'

/** Parses a JSON file in the model's folder. Undefined if there is none. */
export function readJson(modelDir: string, name: string): unknown {
  const path = join(modelDir, name)
  if (!existsSync(path)) return undefined
  const json = unicodeText(readFileSync(path))
  if (json === undefined) throw new Error(`${name} is not Unicode text. Save it as UTF-8.`)
  try {
    return JSON.parse(json)
  } catch (error) {
    const reason = messageOf(error)
      .replace(/\s+/g, ' ')
      .replace(
        /at position (\d+).*/,
        (_, position) => `on line ${json.slice(0, Number(position)).split('\n').length}`,
      )
    throw new Error(`${name} is not valid JSON: ${reason}`)
  }
}

/** The keys of a JSON file that `schema` names. A missing file has none. */
export function readJsonFields<Kinds extends Schema>(
  modelDir: string,
  name: string,
  schema: Kinds,
): Fields<Kinds> {
  return readFields(name, readJson(modelDir, name), schema)
}
