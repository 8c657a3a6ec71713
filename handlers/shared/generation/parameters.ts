// The generation parameters. Each may be a model's default, and each may come with a request.
import { isDeepStrictEqual } from 'node:util'
import { isRecord } from '../../../src/base/core/collections.js'
import {
  count,
  flag,
  fraction,
  ignored,
  number,
  numberType,
  oneOf,
  positive,
  text,
  type ValueType,
  valueType,
} from '../../../src/base/core/values.js'
import {
  ignoredFields,
  serviceOptions,
  unsupportedFields,
} from '../../../src/base/formats/client-fields.js'
import { FieldError, type Fields, only } from '../../../src/base/formats/fields.js'

const max = { candidates: 128, stopWords: 64, stopWordLength: 1000, items: 10_000 }

const penalty = numberType('a number from -2 to 2', (n) => Math.abs(n) <= 2)
const wholeNumber = numberType('a whole number, 0 or more', (n) => Number.isInteger(n) && n >= 0)
const candidates = numberType(
  `a whole number from 1 to ${max.candidates}`,
  (n) => Number.isInteger(n) && n >= 1 && n <= max.candidates,
)

export const stopWords = valueType<readonly string[]>(
  `a text, or a list of up to ${max.stopWords} texts of up to ${max.stopWordLength} characters`,
  (value) => {
    const words: unknown[] = Array.isArray(value) ? value : [value]
    const fits = (word: unknown): word is string =>
      typeof word === 'string' && word.length <= max.stopWordLength
    if (words.length > max.stopWords || !words.every(fits)) return undefined
    return words.filter((word) => word !== '')
  },
)

const biases = valueType<Readonly<Record<string, number>>>(
  'a map from token ids to numbers from -100 to 100',
  (value) => {
    if (!isRecord(value)) return undefined
    const isBias = ([id, bias]: [string, unknown]): boolean =>
      /^\d+$/.test(id) && typeof bias === 'number' && Math.abs(bias) <= 100
    return Object.entries(value).every(isBias) ? (value as Record<string, number>) : undefined
  },
)

/** Each item is looked at for every token, so their number is limited. */
function listOf<Item>(items: string, item: ValueType<Item>): ValueType<readonly Item[]> {
  return valueType(`a list of up to ${max.items} ${items}`, (value) => {
    const given: unknown[] = Array.isArray(value) ? value : [value]
    if (given.length > max.items) return undefined
    const list = given.map((it) => item.parse(it))
    return list.every((it) => it !== undefined) ? list : undefined
  })
}

function pairOf<One, Other>(expected: string, first: ValueType<One>, second: ValueType<Other>) {
  return valueType(expected, (value) => {
    if (!Array.isArray(value) || value.length !== 2) return undefined
    const [one, other] = [first.parse(value[0]), second.parse(value[1])]
    return one === undefined || other === undefined ? undefined : ([one, other] as const)
  })
}

const tokenId = numberType('a token id', Number.isInteger)
const tokenIds = listOf('token ids', tokenId)

export const tokenSchema = {
  bos_token_id: tokenId,
  eos_token_id: tokenIds,
  decoder_start_token_id: tokenId,
}

/** The keys of transformers' GenerationConfig that mean the same here. */
export const transformersSchema = {
  do_sample: flag,
  temperature: numberType('a number, 0 or more', (n) => Number.isFinite(n) && n >= 0),
  top_p: fraction,
  top_k: numberType('a whole number, or 0 for no limit', (n) => Number.isInteger(n) && n >= -1),
  min_p: fraction,
  typical_p: fraction,
  epsilon_cutoff: fraction,
  eta_cutoff: fraction,
  repetition_penalty: positive,
  encoder_repetition_penalty: positive,
  no_repeat_ngram_size: wholeNumber,
  encoder_no_repeat_ngram_size: wholeNumber,
  max_length: count,
  min_length: wholeNumber,
  min_new_tokens: wholeNumber,
  exponential_decay_length_penalty: pairOf('a start and a factor', wholeNumber, positive),
  suppress_tokens: tokenIds,
  begin_suppress_tokens: tokenIds,
  bad_words_ids: listOf('lists of token ids', tokenIds),
  sequence_bias: listOf('pairs of token ids and a number', pairOf('a pair', tokenIds, number)),
  forced_bos_token_id: tokenId,
  forced_eos_token_id: tokenIds,
}

/** Its other keys: those that cannot change the text, and those that pass only while they are off. */
export const unappliedSchema = {
  num_beams: only(1),
  num_beam_groups: only(1),
  length_penalty: only(1),
  diversity_penalty: only(0),
  penalty_alpha: only(0),
  guidance_scale: only(1),
  token_healing: only(false),
  remove_invalid_values: only(false),
  early_stopping: ignored,
  renormalize_logits: ignored,
  pad_token_id: ignored,
  use_cache: ignored,
}

const parameterSchema = {
  ...transformersSchema,
  presence_penalty: penalty,
  frequency_penalty: penalty,
  logit_bias: biases,
  stopping_words: stopWords,
  stop_token_ids: tokenIds,
  ignore_eos: flag,
  truncate: flag,
  truncation_direction: oneOf('left', 'right'),
  max_input_tokens: count,
  max_output_tokens: count,
  seed: numberType('a whole number', Number.isInteger),
  best_of: candidates,
  reward_model: text,
  reward_label: text,
  bot_name: text,
  user_name: text,
}

/** With the names that OpenAI, vLLM and transformers use. */
export const defaultsSchema = {
  ...parameterSchema,
  stop: stopWords,
  stop_strings: stopWords,
  max_tokens: count,
  max_new_tokens: count,
  max_completion_tokens: count,
  min_tokens: wholeNumber,
}

const aliases: Readonly<Record<string, keyof Parameters>> = {
  stop: 'stopping_words',
  stop_strings: 'stopping_words',
  max_tokens: 'max_output_tokens',
  max_new_tokens: 'max_output_tokens',
  max_completion_tokens: 'max_output_tokens',
  min_tokens: 'min_new_tokens',
  num_return_sequences: 'n',
}

export const requestSchema = {
  ...defaultsSchema,
  n: candidates,
  num_return_sequences: candidates,
  stream: flag,
  ...unappliedSchema,
  ...unsupportedFields,
  ...ignoredFields,
  // What the clients of vLLM and of Hugging Face send by default.
  use_beam_search: only(false),
  skip_special_tokens: only(true),
  include_stop_str_in_output: only(false),
  return_full_text: only(false),
  details: only(false),
  decoder_input_details: only(false),
  watermark: only(false),
  options: serviceOptions,
  // SageMaker's route reads it.
  model_name: ignored,
}

export type Parameters = Fields<typeof parameterSchema> & {
  readonly n?: number
  readonly stream?: boolean
}

/** Joins maps of checked fields. Two values for one parameter are rejected, since one would be lost. */
export function resolveAliases(source: string, ...maps: readonly object[]): Parameters {
  const values: Record<string, unknown> = {}
  const givenAs = new Map<string, string>()
  for (const [key, value] of maps.flatMap(Object.entries)) {
    const name = aliases[key] ?? key
    if (givenAs.has(name) && !isDeepStrictEqual(values[name], value)) {
      const keys = [...new Set([givenAs.get(name), key])].join(' and ')
      throw new FieldError(`${source} gives ${keys} different values. Keep one.`, key)
    }
    givenAs.set(name, key)
    values[name] = value
  }
  return values
}

/** A length can be given in two ways, and either one in `given` replaces both in `defaults`. */
export function withDefaults(given: Parameters, defaults: Parameters): Parameters {
  const { max_length, max_output_tokens, min_length, min_new_tokens, ...others } = defaults
  const hasMax = (given.max_length ?? given.max_output_tokens) !== undefined
  const hasMin = (given.min_length ?? given.min_new_tokens) !== undefined
  return {
    ...others,
    ...(!hasMax && max_length && { max_length }),
    ...(!hasMax && max_output_tokens && { max_output_tokens }),
    ...(!hasMin && min_length && { min_length }),
    ...(!hasMin && min_new_tokens && { min_new_tokens }),
    ...given,
  }
}

/** Two keys can make a model greedy, and a request that names either overrides both. */
export function withHandlerDefaults(requested: Parameters, defaults: Parameters): Parameters {
  const { do_sample, temperature, ...others } = defaults
  const keepsSwitch = do_sample !== undefined && (do_sample || requested.temperature === undefined)
  const keepsTemperature = temperature !== undefined && !(requested.do_sample && temperature === 0)
  return withDefaults(requested, {
    ...others,
    ...(keepsSwitch && { do_sample }),
    ...(keepsTemperature && { temperature }),
  })
}

/** transformers' default, which goes with `do_sample`. OpenAI's sampling has no such cutoff. */
const defaultTopK = 50

/**
 * The effective parameters. Decoding is greedy, unless a parameter implies sampling. `fileDefaults` is from
 * the model's files, whose temperature counts only once there is sampling, as in transformers.
 */
export function resolveParameters(
  given: Parameters,
  fileDefaults: Parameters,
): Parameters & { temperature: number } {
  const all = withDefaults(given, fileDefaults)
  const { top_k, top_p, min_p, typical_p, epsilon_cutoff, eta_cutoff, seed } = given
  const cutoff = top_k ?? top_p ?? min_p ?? typical_p ?? epsilon_cutoff ?? eta_cutoff
  const isImplied = (cutoff ?? seed) !== undefined || Math.max(given.best_of ?? 1, given.n ?? 1) > 1
  const defaultTemperature = all.do_sample || isImplied ? (fileDefaults.temperature ?? 1) : 0
  const temperature = given.do_sample === false ? 0 : (given.temperature ?? defaultTemperature)
  return { ...(all.do_sample && { top_k: defaultTopK }), ...all, temperature }
}
