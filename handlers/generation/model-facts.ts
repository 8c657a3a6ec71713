// What config.json and generation_config.json say of a generating model.
import type { Architecture } from '../../src/core/generation.js'
import {
  anything,
  count,
  flag,
  kind,
  numberKind,
  parsed,
  pickFields,
} from '../../src/formats/fields.js'
import { pickJsonFields, readJson } from '../shared/model-files.js'
import { type Parameters, samplingSchema } from './parameters.js'

const tokenId = numberKind('a token id', Number.isInteger)
const size = numberKind('a number', (n) => !Number.isNaN(n))

const tokenIds = kind<number[]>('a token id, or a list of them', (value) => {
  const ids = (Array.isArray(value) ? value : [value]).map((id) => parsed(tokenId, id))
  return ids.every((id) => id !== undefined) ? ids : undefined
})

const tokenSchema = {
  bos_token_id: tokenId,
  eos_token_id: tokenIds,
  decoder_start_token_id: tokenId,
  forced_bos_token_id: tokenId,
  suppress_tokens: tokenIds,
  bad_words_ids: anything,
}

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
}

export interface ModelFacts {
  readonly architecture: Architecture
  readonly firstToken: number | undefined
  readonly endTokens: readonly number[]
  /** What every reply starts with, such as the mark of a language. */
  readonly forcedToken: number | undefined
  readonly bannedTokens: readonly number[]
  readonly suggested: Parameters
}

export function readModelFacts(modelDir: string): ModelFacts {
  const config = readJson(modelDir, 'config.json')
  const shape = pickFields('config.json', config, shapeSchema)
  const advice = 'generation_config.json'
  const tokens = {
    ...pickFields('config.json', config, tokenSchema),
    ...pickJsonFields(modelDir, advice, tokenSchema),
  }
  const { max_new_tokens, ...sampling } = pickJsonFields(modelDir, advice, {
    ...samplingSchema,
    max_new_tokens: count,
  })
  const heads =
    shape.decoder_attention_heads ?? shape.num_attention_heads ?? shape.num_heads ?? shape.n_head
  const width = shape.hidden_size ?? shape.d_model ?? shape.n_embd
  const sliding = shape.use_sliding_window === false ? undefined : shape.sliding_window
  const badWords: unknown[] = Array.isArray(tokens.bad_words_ids) ? tokens.bad_words_ids : []
  const badTokens = badWords.map((word) => tokenIds.parse(word) ?? [])
  return {
    architecture: {
      startToken: tokens.decoder_start_token_id,
      cacheHeads: shape.num_key_value_heads ?? heads,
      headSize: shape.head_dim ?? shape.d_kv ?? (width && heads && width / heads),
      attentionWindow:
        firstSize(sliding, shape.window_size, shape.attention_chunk_size) ?? Infinity,
      contextTokens: firstSize(shape.max_position_embeddings, shape.n_positions),
    },
    firstToken: tokens.bos_token_id,
    endTokens: tokens.eos_token_id ?? [],
    forcedToken: tokens.forced_bos_token_id,
    bannedTokens: [
      ...(tokens.suppress_tokens ?? []),
      ...badTokens.filter((word) => word.length === 1).flat(),
    ],
    suggested: { ...sampling, ...(max_new_tokens && { max_output_tokens: max_new_tokens }) },
  }
}

/** Some configs write 0 or -1 for "none". */
function firstSize(...sizes: (number | undefined)[]): number | undefined {
  return sizes.find((it) => it !== undefined && it > 0)
}
