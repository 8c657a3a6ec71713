// Small models as transformers saves them, with seeded random weights.
import { tokenizerFiles, vocabulary } from '../handlers/support/text-models.js'

/** Numbers from -1 to 1, the same for the same seed. */
export function randomValues(count, seed = 1) {
  let state = seed * 7919
  return Float32Array.from({ length: count }, () => {
    state = (state * 48271) % (2 ** 31 - 1)
    return state / 2 ** 30 - 1
  })
}

/** The bytes of a safetensors file, from `{ shape, data, dtype }` by name. */
export function safetensors(tensors) {
  let end = 0
  const entries = Object.entries(tensors).map(([name, { shape, data, dtype = 'F32' }]) => {
    end += data.byteLength
    return [name, { dtype, shape, data_offsets: [end - data.byteLength, end] }]
  })
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)))
  const length = Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer)
  const parts = Object.values(tensors).map(({ data }) => Buffer.from(data.buffer))
  return Buffer.concat([length, header, ...parts])
}

export const bertConfig = {
  architectures: ['BertModel'],
  model_type: 'bert',
  vocab_size: vocabulary.length,
  hidden_size: 32,
  num_hidden_layers: 1,
  num_attention_heads: 2,
  intermediate_size: 48,
  max_position_embeddings: 64,
}

/** Each value can be held in bfloat16 and in float16 too. */
export function bertTensors({ vocab_size: words, intermediate_size: inner } = bertConfig) {
  const layer = 'encoder.layer.0'
  const linears = {
    ...Object.fromEntries(
      ['self.query', 'self.key', 'self.value', 'output.dense'].map((it) => [
        `${layer}.attention.${it}`,
        [32, 32],
      ]),
    ),
    [`${layer}.intermediate.dense`]: [inner, 32],
    [`${layer}.output.dense`]: [32, inner],
    'embeddings.LayerNorm': [32],
    [`${layer}.attention.output.LayerNorm`]: [32],
    [`${layer}.output.LayerNorm`]: [32],
  }
  const shapes = [
    ['embeddings.word_embeddings.weight', [words, 32]],
    ['embeddings.position_embeddings.weight', [64, 32]],
    ['embeddings.token_type_embeddings.weight', [2, 32]],
    ...Object.entries(linears).flatMap(([name, shape]) => [
      [`${name}.weight`, shape],
      [`${name}.bias`, [shape[0]]],
    ]),
  ]
  return Object.fromEntries(
    shapes.map(([name, shape], at) => {
      const values = randomValues(shape[0] * (shape[1] ?? 1), at + 1)
      return [name, { shape, data: values.map((it) => Math.round(it * 32) / 64) }]
    }),
  )
}

/** The files of a text embedding model. */
export function bertFiles(config = {}, tensors = bertTensors({ ...bertConfig, ...config })) {
  return {
    ...tokenizerFiles,
    'config.json': { ...bertConfig, ...config },
    'model.safetensors': safetensors(tensors),
  }
}
