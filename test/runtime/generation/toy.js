// A generator whose next token depends on the last one alone, so that a test can script its words.
import { encodeModel, floats, integers } from '../../../dist/src/artifacts/onnx/encode.js'
import { modelFolder } from '../../support/files.js'

const isShown = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173)
const bytes = Array.from({ length: 256 }, (_, byte) => byte)
const hidden = bytes.filter((byte) => !isShown(byte))

/** Bytes as a byte-level tokenizer.json spells them. */
const spelt = (piece) =>
  String.fromCharCode(
    ...[...Buffer.from(piece)].map((it) => (isShown(it) ? it : 256 + hidden.indexOf(it))),
  )

export const specials = ['<|end|>', '<|turn|>']

/**
 * In each of `scripts`, a piece is followed by the next. `odds` is `{ piece: { next: probability } }`.
 * Any other piece is followed by the end. A prompt has one token for each byte. With `leaks`, the
 * logits depend on the cache's padded width, as they do in a graph that ignores its mask.
 */
export function toyFiles({ scripts = [], odds = {}, leaks = false, context = 100_000 }) {
  const named = [
    ...scripts.flat(),
    ...Object.entries(odds).flatMap(([it, next]) => [it, ...Object.keys(next)]),
  ]
  const tokens = [...new Set([...bytes.map((it) => spelt([it])), ...specials, ...named.map(spelt)])]
  const idOf = (piece) => tokens.indexOf(spelt(piece))
  const rows = tokens.map(() => ({ [idOf(specials[0])]: 0 }))
  for (const script of scripts) {
    for (const [at, piece] of script.slice(1).entries())
      rows[idOf(script[at])] = { [idOf(piece)]: 0 }
  }
  for (const [piece, next] of Object.entries(odds)) {
    rows[idOf(piece)] = Object.fromEntries(
      Object.entries(next).map(([it, p]) => [idOf(it), Math.log(p)]),
    )
  }
  const table = rows.flatMap((row) => tokens.map((_, id) => row[id] ?? -50))
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, use_regex: true }
  return {
    'model.onnx': toyGraph(table, tokens.length, leaks),
    'config.json': { eos_token_id: idOf(specials[0]), max_position_embeddings: context },
    'tokenizer.json': {
      added_tokens: specials.map((content) => ({ id: idOf(content), content, special: true })),
      normalizer: null,
      pre_tokenizer: byteLevel,
      post_processor: byteLevel,
      decoder: byteLevel,
      model: {
        type: 'BPE',
        vocab: Object.fromEntries(tokens.map((it, id) => [it, id])),
        merges: [],
      },
    },
  }
}

export function toy(name, { yaml, files, ...design } = {}) {
  const all = { ...toyFiles(design), ...files }
  return modelFolder(`store/${name}`, { handler: 'text_generation', yaml, files: all })
}

function toyGraph(table, size, leaks) {
  const planes = ['key', 'value']
  return encodeModel({
    inputs: [
      ['input_ids', 'int64', ['B', 'S']],
      ['attention_mask', 'int64', ['B', 'T']],
      ['position_ids', 'int64', ['B', 'S']],
      ...planes.map((it) => [`past_key_values.0.${it}`, 'float32', ['B', 1, 'P', 1]]),
    ],
    outputs: [
      ['logits', 'float32', ['B', 'S', size]],
      ...planes.map((it) => [`present.0.${it}`, 'float32', ['B', 1, 'T', 1]]),
    ],
    nodes: [
      ['Cast', ['input_ids'], ['ids'], { to: 1 }],
      ['Reshape', ['ids', 'entryShape'], ['entries']],
      ...planes.map((it) => [
        'Concat',
        [`past_key_values.0.${it}`, 'entries'],
        [`present.0.${it}`],
        { axis: 2 },
      ]),
      ['Shape', ['attention_mask'], ['maskShape']],
      ['Gather', ['maskShape', 'one'], ['width']],
      ['Cast', ['width'], ['floatWidth'], { to: 1 }],
      ['Mul', ['floatWidth', 'leak'], ['shift']],
      ['Gather', ['table', 'input_ids'], ['rows']],
      ['Add', ['rows', 'shift'], ['logits']],
    ],
    weights: {
      table: floats([size, size], table),
      entryShape: integers([4], [0, 1, -1, 1]),
      one: integers([], [1]),
      leak: floats([], [leaks ? 1 : 0]),
    },
  })
}

/** A reward model that logs each text that it is given, and scores it by `score`, a function's source. */
export function judge(name, score = '() => 0') {
  const handler = `export default {
    handle: (requests, { logger }) => requests.map(({ body }) => {
      logger.info('judged ' + JSON.stringify(body))
      return (${score})(body)
    }),
  }`
  return modelFolder(`store/${name}`, { handler })
}
