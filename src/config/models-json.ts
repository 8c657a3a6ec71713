import { messageOf, ServeError } from '../core/errors.js'
import { isRecord } from '../core/records.js'
import { didYouMean } from '../formats/suggest.js'
import type { Entry } from './entries.js'
import { isModelKey, type ModelValues, modelKeys } from './model-keys.js'
import { type Note, readValue, unquote, type ValueType } from './values.js'

/** The `models` key of `config.properties`: settings by model name and version. */
export type ModelsJson = readonly {
  readonly name: string
  readonly version: string
  readonly values: ModelValues
}[]

/** TorchServe writes these into its snapshots, and does not act on them here either. */
const descriptiveKeys = ['defaultVersion', 'marName', 'runtimeType']

export function parseModelsJson(entry: Entry | undefined, notes: Note[]): ModelsJson {
  if (entry === undefined) return []
  const { origin } = entry
  const entriesOf = (value: unknown, path: string): [string, unknown][] => {
    if (isRecord(value)) return Object.entries(value)
    throw new ServeError(
      'INVALID_CONFIG',
      `${origin}: ${path} must be a JSON object`,
      'The form is models={"NAME": {"VERSION": {"batchSize": 4}}}.',
    )
  }
  return entriesOf(parseJson(entry), 'models').flatMap(([name, versions]) =>
    entriesOf(versions, `models.${name}`).map(([version, settings]) => {
      const path = `models.${name}.${version}`
      return { name, version, values: readSettings(entriesOf(settings, path), path, origin, notes) }
    }),
  )
}

function parseJson({ value, origin }: Entry): unknown {
  try {
    // TorchServe's parser lets a trailing comma and single quotes pass.
    const text = unquote(value)
    const quoted = text.includes('"') ? text : text.replaceAll("'", '"')
    return JSON.parse(quoted.replace(/("[^"]*")|,\s*(?=[}\]])/g, '$1'))
  } catch (error) {
    throw new ServeError(
      'INVALID_CONFIG',
      `${origin}: models is not valid JSON`,
      `${messageOf(error)}. Each of its lines but the last must end with a backslash.`,
    )
  }
}

function readSettings(
  settings: [string, unknown][],
  path: string,
  origin: string,
  notes: Note[],
): ModelValues {
  const values: Record<string, unknown> = {}
  for (const [key, raw] of settings) {
    if (isModelKey(key)) {
      if ([raw].flat().some((item) => typeof item === 'object' && item !== null)) {
        const message = `${origin}: ${path}.${key} must be ${modelKeys[key].expected}`
        throw new ServeError('INVALID_CONFIG', message, 'Give it without braces or inner lists.')
      }
      const type: ValueType<unknown> = modelKeys[key]
      if (!meansUnset(key, raw)) values[key] = readValue(type, raw, `${path}.${key}`, origin)
    } else if (!descriptiveKeys.includes(key)) {
      const hint = didYouMean(key, [...Object.keys(modelKeys), ...descriptiveKeys])
      notes.push({ level: 'warn', message: `${origin}: ${path}.${key} is not a known key.${hint}` })
    }
  }
  return values
}

/** In TorchServe, 0 or less leaves a setting to the next source. A delay of 0 is a real delay. */
function meansUnset(key: string, raw: unknown): boolean {
  if (typeof raw !== 'number' || key === 'deviceIds') return raw === null
  return raw < 0 || (raw === 0 && key !== 'maxBatchDelay')
}
