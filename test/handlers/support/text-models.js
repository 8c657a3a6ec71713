import { encodeModel, floats, integers } from '../../../dist/src/artifacts/onnx/encode.js'

export const vocabulary = '[UNK] [PAD] [CLS] [SEP] good bad film ##s cafe οσ 𠮷'.split(' ')
const size = vocabulary.length

/** A WordPiece tokenizer with the fixed padding and truncation that exported files often hold. */
export const tokenizerFiles = {
  'tokenizer_config.json': { pad_token: '[PAD]', model_max_length: 1e30 },
  'tokenizer.json': {
    truncation: { max_length: 4, strategy: 'LongestFirst', stride: 0 },
    padding: { strategy: { Fixed: 128 }, pad_id: 1, pad_token: '[PAD]' },
    added_tokens: vocabulary.slice(0, 4).map((content, id) => ({ id, content, special: true })),
    normalizer: { type: 'BertNormalizer', lowercase: true, strip_accents: null },
    pre_tokenizer: { type: 'BertPreTokenizer' },
    post_processor: { type: 'BertProcessing', cls: ['[CLS]', 2], sep: ['[SEP]', 3] },
    decoder: null,
    model: {
      type: 'WordPiece',
      unk_token: '[UNK]',
      continuing_subword_prefix: '##',
      vocab: Object.fromEntries(vocabulary.map((token, id) => [token, id])),
    },
  },
}

/** How often each token of the vocabulary occurs in `tokens`, a string with spaces between them. */
export function countsOf(tokens) {
  return vocabulary.map((token) => tokens.split(' ').filter((each) => each === token).length)
}

const identity = vocabulary.flatMap(countsOf)

/**
 * A model with a choice of outputs. `last_hidden_state` is each token, one-hot. `counts` is their sum
 * where the mask is 1. `mixed` is both added, so that a wrong mask changes every token. `second` is
 * `counts` for the second text of a pair.
 */
export function toyModel(
  outputs,
  { type = 'int64', length = 'L', inputs, sentiment, last = 'Identity' } = {},
) {
  const names = inputs ?? ['input_ids', 'attention_mask', 'token_type_ids']
  const sumWhere = (input, sum) =>
    names.includes(input)
      ? [
          ['Cast', [input], [`${sum}_on`], { to: 1 }],
          ['Einsum', [`${sum}_on`, 'last_hidden_state'], [sum], { equation: 'nl,nlv->nv' }],
        ]
      : [['ReduceSum', ['last_hidden_state', 'one'], [sum], { keepdims: 0 }]]
  const scores = sentiment ?? [countsOf('bad'), countsOf('good good')]
  const perToken = ['last_hidden_state', 'mixed']
  return encodeModel({
    inputs: names.map((name) => [name, type, ['N', length]]),
    outputs: outputs.map((name) => [
      name,
      name === 'half' ? 'float16' : 'float32',
      perToken.includes(name) ? ['N', length, size] : ['N', `${name}_width`],
    ]),
    weights: {
      identity: floats([size, size], identity),
      sentiment: floats([scores.length, size], scores.flat()),
      one: integers([1], [1]),
    },
    nodes: [
      ['Gather', ['identity', 'input_ids'], ['last_hidden_state']],
      ...sumWhere('attention_mask', 'counts'),
      ...sumWhere('token_type_ids', 'second'),
      ['Unsqueeze', ['counts', 'one'], ['context']],
      ['Add', ['last_hidden_state', 'context'], ['mixed']],
      ['Identity', ['counts'], ['sentence_embedding']],
      ['Cast', ['counts'], ['half'], { to: 10 }],
      ['Gemm', ['counts', 'sentiment'], ['scores'], { transB: 1 }],
      [last, ['scores'], ['logits']],
    ],
  })
}
