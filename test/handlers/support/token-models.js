// Models whose logits for a token depend on that token alone.
import { encodeModel, floats } from '../../../dist/src/artifacts/onnx/encode.js'
import { tokenizerFiles, vocabulary } from './text-models.js'

export const wordPieceFiles = {
  ...tokenizerFiles,
  'tokenizer.json': {
    ...tokenizerFiles['tokenizer.json'],
    decoder: { type: 'WordPiece', prefix: '##', cleanup: true },
  },
}

/** `tables` has, for each output, the logit or logits of each token. `other` is for the rest. */
export function lookupModel(tables, { length = 'L', last = 'Identity' } = {}) {
  const outputs = Object.entries(tables).map(([name, table]) => ({
    name,
    values: vocabulary.flatMap((token) => table[token] ?? table.other),
    axes: Array.isArray(table.other) ? [table.other.length] : [],
  }))
  return encodeModel({
    inputs: ['input_ids', 'attention_mask'].map((name) => [name, 'int64', ['N', length]]),
    outputs: outputs.map(({ name, axes }) => [name, 'float32', ['N', length, ...axes]]),
    weights: Object.fromEntries(
      outputs.map(({ name, values, axes }) => [
        `${name}_table`,
        floats([vocabulary.length, ...axes], values),
      ]),
    ),
    nodes: outputs.flatMap(({ name }) => [
      ['Gather', [`${name}_table`, 'input_ids'], [`${name}_found`]],
      [last, [`${name}_found`], [name]],
    ]),
  })
}

export const tagLogits = {
  good: [0, 3, 0, 0],
  film: [0, 0, 2, 0],
  '##s': [2.5, 0, 1, 0],
  cafe: [0, 0, 0, 4],
  𠮷: [0, 0, 0, 1],
  other: [1, 0, 0, 0],
}

export function tagger(options) {
  const id2label = { 0: 'O', 1: 'B-FILM', 2: 'I-FILM', 3: 'B-PLACE' }
  const config = { architectures: ['BertForTokenClassification'], id2label }
  return {
    onnx: lookupModel({ logits: tagLogits }, options),
    files: { ...wordPieceFiles, 'config.json': config },
  }
}

/** An answer starts at "good" and ends at "film". */
export function reader(options) {
  const tables = {
    start_logits: { good: 5, '[CLS]': 2, other: 0 },
    end_logits: { film: 5, '[CLS]': 2, other: 0 },
  }
  return {
    onnx: lookupModel(tables, options),
    files: { ...wordPieceFiles, 'config.json': { architectures: ['BertForQuestionAnswering'] } },
  }
}
