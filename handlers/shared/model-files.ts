// Reads the text and JSON files in a model's folder.

import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { isRecord, parseJsonOr } from '../../src/base/core/collections.js'
import { ignored, valueType } from '../../src/base/core/values.js'
import { decodeUnicode, parsePythonJson, repeatedKeyIn } from '../../src/base/formats/body.js'
import { type Fields, pickFields, readFields, type Schema } from '../../src/base/formats/fields.js'
import { explainJsonError } from '../../src/base/formats/json-errors.js'

/** Undefined if the model has no such file. */
export function readText(modelDir: string, name: string): string | undefined {
  const path = join(modelDir, name)
  if (!existsSync(path)) return undefined
  const text = decodeUnicode(readFileSync(path))
  if (text === undefined) throw new Error(`${name} is not Unicode text. Save it as UTF-8.`)
  return text
}

/** Undefined if the model has no such file. */
export function readJson(modelDir: string, name: string): unknown {
  const json = readText(modelDir, name)
  if (json === undefined) return undefined
  let content: unknown
  try {
    // A vocabulary has so many keys that the slower parser is worth avoiding.
    content = parseJsonOr(json, undefined) ?? parsePythonJson(json)
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${explainJsonError(json, error)}`)
  }
  // Nobody writes a vocabulary by hand, and searching one would slow each load.
  const repeated = /^(tokenizer|vocab)\.json$/.test(name) ? undefined : repeatedKeyIn(json)
  if (repeated === undefined) return content
  throw new Error(`${name} has the key ${JSON.stringify(repeated)} twice. Keep one of them.`)
}

/** A JSON file, each of whose keys `schema` must list. A missing file has none. */
export function readJsonFields<Kinds extends Schema>(
  modelDir: string,
  name: string,
  schema: Kinds,
): Fields<Kinds> {
  return readFields(name, readJson(modelDir, name), schema)
}

/** Only the keys that `schema` lists, as with `pickFields`. */
export function pickJsonFields<Kinds extends Schema>(
  modelDir: string,
  name: string,
  schema: Kinds,
): Fields<Kinds> {
  return pickFields(name, readJson(modelDir, name), schema)
}

/** A schema for keys that change nothing, given with white space between them. */
export function ignoredKeys(keys: string): Schema {
  return Object.fromEntries(keys.split(/\s+/).map((key) => [key, ignored]))
}

export const jsonObject = valueType('a map', (value) => (isRecord(value) ? value : undefined))
