// Model settings by name and version, as the `models` and `model_snapshot` keys give them.

import { isRecord } from '../core/collections.js'
import { ServeError } from '../core/errors.js'
import { isModelKey, type ModelValues, modelKeys } from '../core/model-settings.js'
import { readValue, wholeNumber } from '../core/values.js'
import { didYouMean } from '../formats/messages.js'
import { type Entry, parseLooseJson } from './properties.js'

export interface VersionSettings {
  readonly name: string
  readonly version: string
  readonly values: ModelValues
}

/** One version's object, in `models` or in `model_snapshot`. */
interface VersionEntry extends Omit<VersionSettings, 'values'> {
  /** Where it is in the JSON, for messages. */
  readonly path: string
  readonly fields: Readonly<Record<string, unknown>>
}

/** Keys of a snapshot's entries that are not settings. */
const descriptiveKeys = [
  'defaultVersion',
  'marName',
  'runtimeType',
  'parallelLevel',
  'parallelType',
  'namedAtStart',
]

/** The `models` key of `config.properties`: settings by model name and version. */
export function parseModelsJson(entry: Entry | undefined): VersionSettings[] {
  if (entry === undefined) return []
  const form = 'models={"NAME": {"VERSION": {"batchSize": 4}}}'
  return listVersions(parseLooseJson(entry), 'models', entry.origin, form).map((it) => ({
    name: it.name,
    version: it.version,
    values: readSettings(it, entry.origin),
  }))
}

export function listVersions(
  models: unknown,
  root: string,
  origin: string,
  form: string,
): VersionEntry[] {
  const objectAt = (path: string, value: unknown): Record<string, unknown> => {
    if (isRecord(value)) return value
    const message = `${origin}: ${path} must be a JSON object`
    throw new ServeError('INVALID_CONFIG', message, `The form is ${form}.`)
  }
  return Object.entries(objectAt(root, models)).flatMap(([name, versions]) =>
    Object.entries(objectAt(`${root}.${name}`, versions)).map(([version, fields]) => {
      const path = `${root}.${name}.${version}`
      return { name, version, path, fields: objectAt(path, fields) }
    }),
  )
}

/** `mayBeZero` are the keys for which 0 is a value. */
export function readSettings(
  { path, fields }: VersionEntry,
  origin: string,
  mayBeZero: readonly string[] = ['maxBatchDelay'],
): ModelValues {
  const values: Record<string, unknown> = {}
  for (const [key, raw] of Object.entries(fields)) {
    if (isModelKey(key)) {
      if ([raw].flat().some((item) => typeof item === 'object' && item !== null)) {
        const message = `${origin}: ${path}.${key} must be ${modelKeys[key].expected}`
        throw new ServeError('INVALID_CONFIG', message, 'Give it without braces or inner lists.')
      }
      if (meansUnset(key, raw, mayBeZero)) continue
      values[key] = readValue<unknown>(modelKeys[key], raw, `${path}.${key}`, origin)
    } else if (!descriptiveKeys.includes(key)) {
      const hint = didYouMean(key, [...Object.keys(modelKeys), ...descriptiveKeys])
      const fix = hint.trim() || "Remove it. A handler's settings go in its model-config.yaml."
      throw new ServeError('INVALID_CONFIG', `${origin}: ${path}.${key} is not a known key`, fix)
    }
  }
  return values
}

/** In TorchServe, 0 or less leaves a setting to the next source. */
function meansUnset(key: string, raw: unknown, mayBeZero: readonly string[]): boolean {
  const number = wholeNumber(Number.NEGATIVE_INFINITY).parse(raw)
  if (number === undefined || key === 'deviceIds') return raw === null
  return number < 0 || (number === 0 && !mayBeZero.includes(key))
}
