// What a Whisper model's config.json and generation_config.json say.

import { isRecord } from '../../src/base/core/collections.js'
import {
  count,
  flag,
  listOf,
  number,
  oneOf,
  text,
  valueType,
  wholeNumber,
} from '../../src/base/core/values.js'
import { pickFields } from '../../src/base/formats/fields.js'
import { unappliedKeys } from '../shared/generation/model-config.js'
import { pickJsonFields, readJson } from '../shared/model-files.js'
import { filterKeys } from '../shared/request.js'
import type { Tokenizer } from '../shared/text/tokenizer.js'

export const taskType = oneOf('transcribe', 'translate')
/** Each beam has a cache of its own. */
export const beamsType = wholeNumber(1, 16)

const tokenId = wholeNumber(0)

const idsByName = valueType('a map of token ids', (raw) =>
  isRecord(raw) && Object.values(raw).every(Number.isInteger)
    ? (raw as Readonly<Record<string, number>>)
    : undefined,
)

/** A null stands for the language, which is then detected. */
const forcedIds = valueType('a list of [position, token id] from position 1 on', (raw) => {
  const isPair = (it: unknown, at: number): it is [number, number | null] =>
    Array.isArray(it) && it[0] === at + 1 && (it[1] === null || Number.isInteger(it[1]))
  return Array.isArray(raw) && raw.every(isPair) ? raw.map(([, id]) => id ?? undefined) : undefined
})

const soleToken = valueType('one token id', (raw) =>
  tokenId.parse(Array.isArray(raw) && raw.length === 1 ? raw[0] : raw),
)

const generationSchema = {
  decoder_start_token_id: tokenId,
  eos_token_id: soleToken,
  no_timestamps_token_id: tokenId,
  prev_sot_token_id: tokenId,
  suppress_tokens: listOf(wholeNumber(-1)),
  begin_suppress_tokens: listOf(tokenId),
  forced_decoder_ids: forcedIds,
  is_multilingual: flag,
  lang_to_id: idsByName,
  task_to_id: idsByName,
  language: text,
  task: taskType,
  return_timestamps: flag,
  max_initial_timestamp_index: tokenId,
  max_length: count,
  max_new_tokens: count,
  num_beams: beamsType,
  length_penalty: number,
  early_stopping: valueType('true, false or "never"', (raw) =>
    raw === 'never' ? raw : flag.parse(raw),
  ),
}

const architectureSchema = {
  model_type: text,
  d_model: count,
  decoder_attention_heads: count,
  num_mel_bins: count,
  max_source_positions: count,
  max_target_positions: count,
}

export function readArchitecture(modelDir: string) {
  const config = pickJsonFields(modelDir, 'config.json', architectureSchema)
  const { model_type, d_model, decoder_attention_heads: heads } = config
  if (model_type !== 'whisper') {
    const found =
      model_type === undefined ? 'no config.json names a model_type' : `this one is ${model_type}`
    throw new Error(
      `The transcription handler serves only Whisper models, and ${found}. Serve one such as hf://openai/whisper-base, or write a handler that calls decodeAudio.`,
    )
  }
  return {
    heads,
    headSize: d_model && heads && d_model / heads,
    mels: config.num_mel_bins,
    /** The steps of time in a window, for each of which there is a timestamp token. */
    sourcePositions: config.max_source_positions ?? 1500,
    maxTokens: config.max_target_positions ?? 448,
  }
}

export type GenerationConfig = ReturnType<typeof readGenerationConfig>

/** As in transformers, config.json stands in for a missing file, and for missing forced ids. */
export function readGenerationConfig(modelDir: string, tokenizer: Tokenizer) {
  const source = 'generation_config.json'
  const own = readJson(modelDir, source)
  const keys = own
    ? pickFields(source, own, generationSchema)
    : pickJsonFields(modelDir, 'config.json', generationSchema)
  const forced =
    keys.forced_decoder_ids ??
    pickJsonFields(modelDir, 'config.json', { forced_decoder_ids: forcedIds }).forced_decoder_ids
  const idOf = (given: number | undefined, token: string): number => {
    const id = given ?? tokenizer.idOf(token)
    if (id !== undefined) return id
    throw new Error(`Neither ${source} nor the tokenizer has Whisper's token ${token}.`)
  }
  // The heads are only for the times of single words.
  const others = filterKeys(
    isRecord(own) ? own : {},
    (key, value) => !(key in generationSchema) && key !== 'alignment_heads' && value !== false,
  )
  return {
    ...keys,
    forced: forced ?? [],
    start: idOf(keys.decoder_start_token_id, '<|startoftranscript|>'),
    end: idOf(keys.eos_token_id, '<|endoftext|>'),
    previous: idOf(keys.prev_sot_token_id, '<|startofprev|>'),
    /** The token before it means that nobody speaks, and all after it are timestamps. */
    noTimestamps: idOf(keys.no_timestamps_token_id, '<|notimestamps|>'),
    notApplied: unappliedKeys(source, others),
  }
}
