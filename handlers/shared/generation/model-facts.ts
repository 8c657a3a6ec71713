// What a generating model's JSON files say of it.
import type { Architecture } from '../../../src/base/core/generation.js'
import { isRecord } from '../../../src/base/core/records.js'
import { count, flag, numberKind, pickFields } from '../../../src/base/formats/fields.js'
import { pickJsonFields, readJson } from '../model-files.js'
import { readGenerationConfig } from './generation-config.js'

const size = numberKind('a number', (n) => !Number.isNaN(n))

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

export type ModelFacts = ReturnType<typeof readModelFacts>

export function readModelFacts(modelDir: string) {
  const shape = pickJsonFields(modelDir, 'config.json', shapeSchema)
  const { tokens, ...suggestion } = readGenerationConfig(modelDir)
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
    ...suggestion,
  }
}

/** Some configs write 0 or -1 for "none". */
function firstSize(...sizes: (number | undefined)[]): number | undefined {
  return sizes.find((it) => it !== undefined && it > 0)
}
