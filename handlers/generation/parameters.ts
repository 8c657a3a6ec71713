// What steers a generation. Each may be a model's default, and each may come with a request.
import { distance } from 'fastest-levenshtein'
import { isRecord } from '../../src/core/records.js'
import {
  count,
  type Fields,
  flag,
  fraction,
  kind,
  numberKind,
  pickFields,
  positive,
  type Schema,
  text,
} from '../../src/formats/fields.js'
import { badRequest, messageOf } from '../shared/errors.js'

const most = { candidates: 128, stopWords: 64, stopWordLength: 1000 }

const penalty = numberKind('a number from -2 to 2', (n) => Math.abs(n) <= 2)
const candidates = numberKind(
  `a whole number from 1 to ${most.candidates}`,
  (n) => Number.isInteger(n) && n >= 1 && n <= most.candidates,
)

const stopWords = kind<readonly string[]>(
  `a text, or a list of up to ${most.stopWords} texts of up to ${most.stopWordLength} characters`,
  (value) => {
    const words: unknown[] = Array.isArray(value) ? value : [value]
    const fits = (word: unknown): word is string =>
      typeof word === 'string' && word.length <= most.stopWordLength
    if (words.length > most.stopWords || !words.every(fits)) return undefined
    return words.filter((word) => word !== '')
  },
)

const biases = kind<Readonly<Record<string, number>>>(
  'a map from token ids to numbers from -100 to 100',
  (value) => {
    if (!isRecord(value)) return undefined
    const isBias = ([id, bias]: [string, unknown]): boolean =>
      /^\d+$/.test(id) && typeof bias === 'number' && Math.abs(bias) <= 100
    return Object.entries(value).every(isBias) ? (value as Record<string, number>) : undefined
  },
)

export const samplingSchema = {
  do_sample: flag,
  temperature: numberKind('a number, 0 or more', (n) => Number.isFinite(n) && n >= 0),
  top_p: fraction,
  top_k: numberKind('a whole number, or 0 for no limit', (n) => Number.isInteger(n) && n >= -1),
  min_p: fraction,
  repetition_penalty: positive,
}

const parameterSchema = {
  ...samplingSchema,
  presence_penalty: penalty,
  frequency_penalty: penalty,
  logit_bias: biases,
  stopping_words: stopWords,
  max_input_tokens: count,
  max_output_tokens: count,
  seed: numberKind('a whole number', Number.isInteger),
  best_of: candidates,
  reward_model: text,
  reward_label: text,
  bot_name: text,
  user_name: text,
}

/** With the names that OpenAI and transformers use. */
export const defaultsSchema = {
  ...parameterSchema,
  stop: stopWords,
  max_tokens: count,
  max_new_tokens: count,
  max_completion_tokens: count,
}

const requestSchema = { ...defaultsSchema, n: candidates, stream: flag }

export type Parameters = Fields<typeof parameterSchema> & {
  readonly n?: number
  readonly stream?: boolean
}

/** A later source wins over an earlier one. */
export function parametersIn(sources: readonly Readonly<Record<string, unknown>>[]): Parameters {
  return Object.assign({}, ...sources.map(readSource))
}

function readSource(source: Readonly<Record<string, unknown>>): Parameters {
  refuseMisspelt(source, requestSchema)
  try {
    return underOwnNames(pickFields('The request', source, requestSchema))
  } catch (error) {
    throw badRequest(messageOf(error))
  }
}

export function underOwnNames(fields: Fields<typeof defaultsSchema>): Parameters {
  const { stop, max_tokens, max_new_tokens, max_completion_tokens, ...named } = fields
  const length = max_completion_tokens ?? max_new_tokens ?? max_tokens
  return {
    ...(stop && { stopping_words: stop }),
    ...(length !== undefined && { max_output_tokens: length }),
    ...named,
  }
}

/** Two keys can make a model greedy, and a request that names either outranks both. */
export function overDefaults(asked: Parameters, defaults: Parameters): Parameters {
  const { do_sample, temperature, ...others } = defaults
  const keepsSwitch = do_sample !== undefined && asked.temperature === undefined
  const keepsTemperature = temperature !== undefined && !(asked.do_sample && temperature === 0)
  return {
    ...others,
    ...(keepsSwitch && { do_sample }),
    ...(keepsTemperature && { temperature }),
    ...asked,
  }
}

const bare = (key: string): string => key.toLowerCase().replace(/[-_\s]/g, '')

/** Clients send keys of their own, so only what is nearly one of ours is refused. */
export function refuseMisspelt(source: Readonly<Record<string, unknown>>, schema: Schema): void {
  const bareKeys = Object.keys(schema).map((key) => [key, bare(key)] as const)
  for (const key of Object.keys(source)) {
    if (Object.hasOwn(schema, key) || key.length > 32) continue
    const given = bare(key)
    for (const [known, letters] of bareKeys) {
      if (!isNearly(given, letters)) continue
      throw badRequest(`The request has the unknown key ${JSON.stringify(key)}. Write ${known}.`)
    }
  }
}

/** A long key may have one wrong letter, or two that changed places. */
function isNearly(given: string, known: string): boolean {
  if (known.length < 8) return given === known
  const slips = distance(given, known)
  const sorted = (key: string): string => [...key].sort().join('')
  return slips <= 1 || (slips === 2 && sorted(given) === sorted(known))
}

/**
 * Greedy, unless something asks for chance. `suggested` is generation_config.json, whose
 * temperature counts only once there is sampling, as in transformers.
 */
export function temperatureOf(given: Parameters, suggested: Parameters): number {
  if (given.do_sample === false) return 0
  if (given.temperature !== undefined) return given.temperature
  const { do_sample, top_k, top_p, min_p, seed, best_of = 1, n = 1 } = given
  const isImplied = (top_k ?? top_p ?? min_p ?? seed) !== undefined || best_of > 1 || n > 1
  return do_sample || suggested.do_sample || isImplied ? (suggested.temperature ?? 1) : 0
}
