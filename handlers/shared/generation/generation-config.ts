// How a model's own files say that it should generate. Each key is applied, or named at load.

import { isDeepStrictEqual } from 'node:util'
import { isRecord } from '../../../src/base/core/records.js'
import {
  count,
  ignored,
  only,
  parsed,
  pickFields,
  preview,
  type Schema,
} from '../../../src/base/formats/fields.js'
import type { Keyed } from '../form.js'
import { readJson } from '../model-files.js'
import {
  type Parameters,
  stopWords,
  tokenSchema,
  transformersSchema,
  unappliedSchema,
  underOwnNames,
} from './parameters.js'

export interface Suggestion {
  readonly suggested: Parameters
  /** Each key that is not applied, with its value and its file. */
  readonly notApplied: readonly string[]
}

const appliedSchema = { ...transformersSchema, max_new_tokens: count, stop_strings: stopWords }

const allIgnored = (keys: string): Schema =>
  Object.fromEntries(keys.split(/\s+/).map((key) => [key, ignored]))

const otherSchema: Schema = {
  ...unappliedSchema,
  num_return_sequences: only(1),
  use_mtp: only(false),
  ...allIgnored(`_from_model_config _commit_hash transformers_version return_dict_in_generate
    output_attentions output_hidden_states output_scores output_logits cache_implementation
    cache_config max_cache_len compile_config disable_compile continuous_batching_config low_memory
    prefill_chunk_size num_assistant_tokens num_assistant_tokens_schedule assistant_lookbehind
    assistant_confidence_threshold target_lookbehind past_present_share_buffer batch_size chunk_size`),
}

/** config.json mixes generation keys with the architecture's, so those that we lack are listed. */
const configKeys = [
  ...Object.keys({ ...appliedSchema, ...otherSchema }),
  ...['prefix', 'max_time', 'top_h', 'forced_decoder_ids', 'force_words_ids', 'constraints'],
  ...['dola_layers', 'watermarking_config'],
]

/** What transformers and ONNX Runtime GenAI write into a file for a key that nobody set. */
const unset: Keyed = {
  max_length: 20,
  min_length: 0,
  do_sample: false,
  temperature: 1,
  top_k: 50,
  top_p: 1,
  typical_p: 1,
  repetition_penalty: 1,
  no_repeat_ngram_size: 0,
  encoder_no_repeat_ngram_size: 0,
  random_seed: -1,
}

/** As in transformers, only the first file that there is gives the parameters. */
export function readGenerationConfig(modelDir: string) {
  const [own, genai, config] = ['generation_config.json', 'genai_config.json', 'config.json'].map(
    (name) => readMap(modelDir, name),
  )
  const inConfig = Object.entries(config ?? {}).filter(([key]) => configKeys.includes(key))
  const [first, ...others] = [
    own && { source: 'generation_config.json', keys: own },
    genai && { source: 'genai_config.json', keys: searchOf(genai) },
    config && { source: 'config.json', keys: withoutUnset(inConfig) },
  ].filter((it) => it !== undefined)
  const { suggested, notApplied } = suggestionIn(first?.source ?? '', first?.keys ?? {})
  const outranked = others.flatMap(({ source, keys }) =>
    Object.entries(keys)
      .filter(([key, value]) => !isDeepStrictEqual(first?.keys[key], value))
      .filter(([key, value]) => !asksNothing(key, value))
      .map(([key, value]) => named(key, value, `${source}, which ${first?.source} replaces`)),
  )
  const tokens = {
    ...pickFields('config.json', config, tokenSchema),
    ...pickFields('genai_config.json', genai?.model, tokenSchema),
    ...pickFields('generation_config.json', own, tokenSchema),
  }
  return { tokens, suggested, notApplied: [...notApplied, ...outranked] }
}

/** A key that we apply fails the load if its value is wrong. */
export function suggestionIn(source: string, keys: Keyed): Suggestion {
  const { max_length, min_length, ...fields } = pickFields(source, keys, appliedSchema)
  // In transformers, a count of new tokens replaces a length.
  const lengths = {
    ...(max_length && fields.max_new_tokens === undefined && { max_length }),
    ...(min_length && fields.min_new_tokens === undefined && { min_length }),
  }
  const others = Object.entries(keys).filter(([key]) => !Object.hasOwn(appliedSchema, key))
  return {
    suggested: underOwnNames(source, fields, lengths),
    notApplied: namesOf(source, Object.fromEntries(others)),
  }
}

/** For keys of which none is applied: those that would have changed something. */
export function namesOf(source: string, keys: Keyed): string[] {
  return Object.entries(keys)
    .filter(([key, value]) => !asksNothing(key, value))
    .map(([key, value]) => named(key, value, source))
}

/** The entries of `task_specific_params`, in their order. */
export function readTasks(modelDir: string): [name: string, keys: Keyed][] {
  const tasks = readMap(modelDir, 'config.json')?.task_specific_params
  return Object.entries(isRecord(tasks) ? tasks : {}).filter(
    (entry): entry is [string, Record<string, unknown>] => isRecord(entry[1]),
  )
}

function readMap(modelDir: string, name: string): Keyed | undefined {
  const content = readJson(modelDir, name)
  if (content === undefined || isRecord(content)) return content
  throw new Error(`${name} must be a map, not ${preview(content)}.`)
}

/** Its builder writes the context as `max_length`, and greedy search as a `top_k` of 1. */
function searchOf({ search, model }: Keyed): Keyed {
  const keys = isRecord(search) ? search : {}
  const isFiller = ([key, value]: [string, unknown]): boolean =>
    (key === 'max_length' && isRecord(model) && value === model.context_length) ||
    (key === 'top_k' && value === 1 && !keys.do_sample)
  return withoutUnset(Object.entries(keys).filter((entry) => !isFiller(entry)))
}

function withoutUnset(entries: readonly [string, unknown][]): Keyed {
  return Object.fromEntries(entries.filter(([key, value]) => unset[key] !== value))
}

function asksNothing(key: string, value: unknown): boolean {
  if (value === null || Object.hasOwn(tokenSchema, key)) return true
  const kind = Object.hasOwn(otherSchema, key) ? otherSchema[key] : undefined
  return kind !== undefined && parsed(kind, value) !== undefined
}

function named(key: string, value: unknown, source: string): string {
  return `${key}: ${preview(value)} in ${source}`
}
