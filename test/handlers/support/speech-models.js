// A Whisper with windows of one second, whose logits come from tables. It hears German in any sound
// and English in silence. "good film" starts best, and "bad day" is likelier as a whole.
import { encodeModel, floats, integers } from '../../../dist/src/artifacts/onnx/encode.js'

const words = ['Ġgood', 'Ġbad', 'Ġfilm', 'Ġday']
const special =
  'endoftext startoftranscript en de translate transcribe startofprev nospeech notimestamps'
const names = [...words, ...special.split(' ').map((name) => `<|${name}|>`)]
const zero = names.length
const size = zero + 51
const idOf = (name) =>
  /^\d/.test(name)
    ? zero + name * 50
    : names.findIndex((it) => it === `Ġ${name}` || it === `<|${name}|>`)

function row(logits = {}, others = 0) {
  const values = new Array(size).fill(others)
  for (const [name, logit] of Object.entries(logits)) values[idOf(name)] = logit
  return values
}

function table(rows, others) {
  const byId = Object.fromEntries(Object.entries(rows).map(([name, it]) => [idOf(name), it]))
  return floats([size, size], Array.from({ length: size }, (_, id) => row(byId[id], others)).flat())
}

const opening = { good: Math.log(0.6), bad: Math.log(0.4) }
const closing = { endoftext: 0, 0.6: 10 }
const weights = {
  afterLast: table(
    {
      startoftranscript: { en: 0, de: 0 },
      transcribe: { 0: 0 },
      translate: { 0: 0 },
      notimestamps: opening,
      0: opening,
      good: { film: Math.log(0.55), day: Math.log(0.45) },
      bad: { day: 0 },
      film: closing,
      day: closing,
      0.6: { 0.6: 5, endoftext: 0 },
    },
    -40,
  ),
  afterAny: table({
    notimestamps: { 0.6: -40 },
    translate: { bad: -20 },
    startofprev: { bad: -20, film: -20 },
  }),
  byLoudness: floats([size], row({ de: 1 })),
  oneHot: floats([size, size], Array.from({ length: size }, (_, id) => row().with(id, 1)).flat()),
  second: integers([1], [1]),
}

const [self, cross] = ['decoder', 'encoder'].map((part) => `0.${part}.key`)
const ids = ['input_ids', 'int64', ['N', 'L']]
const pastSelf = [`past_key_values.${self}`, 'float32', ['N', 1, 'P', size]]
const pastCross = [`past_key_values.${cross}`, 'float32', ['B', 1, 'S', 1]]
const states = ['encoder_hidden_states', 'float32', ['N', 1, 1]]

function encoder(output, mels) {
  return encodeModel({
    inputs: [['input_features', 'float32', ['N', mels, 100]]],
    outputs: [[output, 'float32']],
    nodes: [
      ['ReduceMax', ['input_features'], ['last_hidden_state'], { axes: [1, 2] }],
      ['Unsqueeze', ['last_hidden_state', 'second'], [`present.${cross}`]],
    ],
    weights: { second: weights.second },
  })
}

function decoder(...inputs) {
  const has = (input) => inputs.includes(input)
  return encodeModel({
    inputs: [ids, ...inputs],
    outputs: ['logits', `present.${self}`, ...(has(states) ? [`present.${cross}`] : [])].map(
      (it) => [it, 'float32'],
    ),
    nodes: [
      has(states)
        ? ['Unsqueeze', [states[0], 'second'], [`present.${cross}`]]
        : ['Identity', [pastCross[0]], [`present.${cross}`]],
      ['Gather', ['oneHot', 'input_ids'], ['tokens']],
      ['Unsqueeze', ['tokens', 'second'], ['added']],
      [
        'Concat',
        has(pastSelf) ? [pastSelf[0], 'added'] : ['added'],
        [`present.${self}`],
        { axis: 2 },
      ],
      ['ReduceMax', [`present.${self}`], ['seen'], { axes: [2], keepdims: 0 }],
      ['MatMul', ['tokens', 'afterLast'], ['a']],
      ['MatMul', ['seen', 'afterAny'], ['b']],
      ['Squeeze', [`present.${cross}`, 'second'], ['loudness']],
      ['Mul', ['loudness', 'byLoudness'], ['c']],
      ['Sum', ['a', 'b', 'c'], ['logits']],
    ],
    weights,
  })
}

const layouts = {
  own: (mels) => ({
    'encoder_model.onnx': encoder(`present.${cross}`, mels),
    'decoder_with_past_model.onnx': decoder(pastSelf, pastCross),
  }),
  merged: (mels) => ({
    'onnx/encoder_model_q8.onnx': encoder('last_hidden_state', mels),
    'onnx/decoder_model_merged_q8.onnx': decoder(states, pastSelf, pastCross, [
      'use_cache_branch',
      'bool',
      [1],
    ]),
  }),
  split: (mels) => ({
    'encoder_model.onnx': encoder('last_hidden_state', mels),
    'decoder_model.onnx': decoder(states),
    'decoder_with_past_model.onnx': decoder(pastSelf, pastCross, [
      'cache_position',
      'int64',
      ['L'],
    ]),
  }),
}

const byteLevel = {
  type: 'ByteLevel',
  add_prefix_space: false,
  trim_offsets: true,
  use_regex: true,
}

/** The files of a transformers folder. `layout` is `own`, or Optimum's `merged` or `split`. */
export function whisperFiles({ layout = 'own', mels = 80, config, generation } = {}) {
  return {
    ...layouts[layout](mels),
    'config.json': {
      architectures: ['WhisperForConditionalGeneration'],
      model_type: 'whisper',
      num_mel_bins: mels,
      max_source_positions: 50,
      max_target_positions: 24,
      ...config,
    },
    'preprocessor_config.json': { feature_size: mels, chunk_length: 1 },
    'generation_config.json': {
      forced_decoder_ids: [
        [1, null],
        [2, idOf('transcribe')],
      ],
      lang_to_id: { '<|en|>': idOf('en'), '<|de|>': idOf('de') },
      task_to_id: { transcribe: idOf('transcribe'), translate: idOf('translate') },
      ...generation,
    },
    'tokenizer.json': {
      added_tokens: names
        .map((content, id) => ({ id, content, special: true }))
        .slice(words.length),
      pre_tokenizer: byteLevel,
      decoder: byteLevel,
      model: {
        type: 'WordLevel',
        unk_token: words[0],
        vocab: Object.fromEntries(names.map((name, id) => [name, id])),
      },
    },
  }
}
