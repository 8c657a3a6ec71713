// What a generating model's JSON files say: its architecture, and its default parameters.

import { isDeepStrictEqual } from 'node:util'
import { isRecord } from '../../../src/base/core/collections.js'
import type { Architecture } from '../../../src/base/core/generation.js'
import { count, flag, numberType } from '../../../src/base/core/values.js'
import { only, pickFields, type Schema } from '../../../src/base/formats/fields.js'
import { preview } from '../../../src/base/formats/messages.js'
import { ignoredKeys, pickJsonFields, readJson } from '../model-files.js'
import { filterKeys, type Keyed } from '../request.js'
import {
  type Parameters,
  resolveAliases,
  stopWords,
  tokenSchema,
  transformersSchema,
  unappliedSchema,
} from './parameters.js'

const size = numberType('a number', (n) => !Number.isNaN(n))

const shapeSchema = {
  num_key_value_heads: count,
  num_attention_heads: count,
  decoder_attention_heads: count,
  num_heads: count,
  n_head: count,
  head_dim: count,
  d_kv: count,
  hidden_size: count,
  d_model: count,
  n_embd: count,
  sliding_window: size,
  use_sliding_window: flag,
  window_size: size,
  attention_chunk_size: size,
  max_position_embeddings: size,
  n_positions: size,
  max_seq_len: size,
}

export type ModelConfig = ReturnType<typeof readModelConfig>

export function readModelConfig(modelDir: string) {
  const shape = pickJsonFields(modelDir, 'config.json', shapeSchema)
  const { tokens, ...modelDefaults } = readGenerationConfig(modelDir)
  const genai = readJson(modelDir, 'genai_config.json')
  const { context_length } = pickFields('genai_config.json', isRecord(genai) ? genai.model : {}, {
    context_length: size,
  })
  const heads =
    shape.decoder_attention_heads ?? shape.num_attention_heads ?? shape.num_heads ?? shape.n_head
  const width = shape.hidden_size ?? shape.d_model ?? shape.n_embd
  const sliding = shape.use_sliding_window === false ? undefined : shape.sliding_window
  return {
    architecture: {
      startToken: tokens.decoder_start_token_id,
      cacheHeads: shape.num_key_value_heads ?? heads,
      headSize: shape.head_dim ?? shape.d_kv ?? (width && heads && width / heads),
      attentionWindow:
        firstSize(sliding, shape.window_size, shape.attention_chunk_size) ?? Infinity,
      contextTokens: firstSize(
        context_length,
        shape.max_position_embeddings,
        shape.n_positions,
        shape.max_seq_len,
      ),
    } satisfies Architecture,
    firstToken: tokens.bos_token_id,
    endTokens: tokens.eos_token_id ?? [],
    ...modelDefaults,
  }
}

/** Some configs write 0 or -1 for "none". */
function firstSize(...sizes: (number | undefined)[]): number | undefined {
  return sizes.find((it) => it !== undefined && it > 0)
}

// How a model's own files say that it should generate. Each key is applied, or named in a warning at load.

export interface ModelDefaults {
  readonly fileDefaults: Parameters
  /** Each key that is not applied, with its value and its file. */
  readonly notApplied: readonly string[]
}

const appliedSchema = { ...transformersSchema, max_new_tokens: count, stop_strings: stopWords }

const otherSchema: Schema = {
  ...unappliedSchema,
  num_return_sequences: only(1),
  use_mtp: only(false),
  ...ignoredKeys(`_from_model_config _commit_hash transformers_version return_dict_in_generate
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
function readGenerationConfig(modelDir: string) {
  const [own, genai, config] = ['generation_config.json', 'genai_config.json', 'config.json'].map(
    (name) => readMap(modelDir, name),
  )
  const inConfig = filterKeys(config ?? {}, (key) => configKeys.includes(key))
  const [first, ...others] = [
    own && { source: 'generation_config.json', keys: own },
    genai && { source: 'genai_config.json', keys: searchOf(genai) },
    config && { source: 'config.json', keys: withoutUnset(inConfig) },
  ].filter((it) => it !== undefined)
  const { fileDefaults, notApplied } = defaultsIn(first?.source ?? '', first?.keys ?? {})
  const overridden = others.flatMap(({ source, keys }) =>
    unappliedKeys(
      `${source}, which ${first?.source} replaces`,
      filterKeys(keys, (key, value) => !isDeepStrictEqual(first?.keys[key], value)),
    ),
  )
  const tokens = {
    ...pickFields('config.json', config, tokenSchema),
    ...pickFields('genai_config.json', genai?.model, tokenSchema),
    ...pickFields('generation_config.json', own, tokenSchema),
  }
  return { tokens, fileDefaults, notApplied: [...notApplied, ...overridden] }
}

/** A key that we apply fails the load if its value is wrong. */
export function defaultsIn(source: string, keys: Keyed): ModelDefaults {
  const { max_length, min_length, ...fields } = pickFields(source, keys, appliedSchema)
  // In transformers, a count of new tokens replaces a length.
  const lengths = {
    ...(max_length && fields.max_new_tokens === undefined && { max_length }),
    ...(min_length && fields.min_new_tokens === undefined && { min_length }),
  }
  const others = filterKeys(keys, (key) => !Object.hasOwn(appliedSchema, key))
  return {
    fileDefaults: resolveAliases(source, fields, lengths),
    notApplied: unappliedKeys(source, others),
  }
}

/** For keys of which none is applied: those that would have changed something. */
export function unappliedKeys(source: string, keys: Keyed): string[] {
  return Object.entries(keys)
    .filter(([key, value]) => !hasNoEffect(key, value))
    .map(([key, value]) => `${key}: ${preview(value)} in ${source}`)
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
  const isFiller = (key: string, value: unknown): boolean =>
    (key === 'max_length' && isRecord(model) && value === model.context_length) ||
    (key === 'top_k' && value === 1 && !keys.do_sample)
  return withoutUnset(filterKeys(keys, (key, value) => !isFiller(key, value)))
}

function withoutUnset(keys: Keyed): Keyed {
  return filterKeys(keys, (key, value) => unset[key] !== value)
}

function hasNoEffect(key: string, value: unknown): boolean {
  if (value === null || Object.hasOwn(tokenSchema, key)) return true
  const kind = Object.hasOwn(otherSchema, key) ? otherSchema[key] : undefined
  return kind !== undefined && kind.parse(value) !== undefined
}
