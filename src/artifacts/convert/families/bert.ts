// BERT, RoBERTa, XLM-RoBERTa, DistilBERT and MPNet: one encoder, under different names.
import { only } from '../../../base/formats/fields.js'
import {
  type AttentionNames,
  activate,
  activation,
  classify,
  firstToken,
  linear,
  paddingBias,
  positionsOf,
  type Sizes,
  slice,
  Transformer,
  textInput,
} from '../blocks.js'
import type { GraphBuilder } from '../builder.js'
import { type Config, type Family, readConfig, unread } from '../family.js'

interface Encoder extends Sizes {
  readonly layers: number
  readonly vocabulary: number
  readonly positions: number
  /** 0 if it has no token types. */
  readonly types: number
  /** Set if positions count from just after it, and skip the padding. */
  readonly padId?: number | undefined
  /** MPNet's relative positions. */
  readonly buckets?: number
  readonly isTied: boolean
}

interface Names {
  readonly layer: string
  readonly attention: AttentionNames
  readonly norms: readonly [string, string]
  readonly feedForward: readonly [string, string]
  /** The two layers of the sequence classifier, and what is between them. */
  readonly classifier: readonly [string, 'tanh' | 'relu', string]
  /** The masked language model's dense layer, norm, projection and bias. */
  readonly language: readonly [string, string, string, string]
}

const bertNames: Names = {
  layer: 'encoder.layer',
  attention: [
    'attention.self.query',
    'attention.self.key',
    'attention.self.value',
    'attention.output.dense',
  ],
  norms: ['attention.output.LayerNorm', 'output.LayerNorm'],
  feedForward: ['intermediate.dense', 'output.dense'],
  classifier: ['pooler.dense', 'tanh', 'classifier'],
  language: [
    'cls.predictions.transform.dense',
    'cls.predictions.transform.LayerNorm',
    'cls.predictions.decoder',
    'cls.predictions.bias',
  ],
}

const robertaNames: Names = {
  ...bertNames,
  classifier: ['classifier.dense', 'tanh', 'classifier.out_proj'],
  language: ['lm_head.dense', 'lm_head.layer_norm', 'lm_head.decoder', 'lm_head.bias'],
}

const mpnetNames: Names = {
  ...robertaNames,
  attention: ['attention.attn.q', 'attention.attn.k', 'attention.attn.v', 'attention.attn.o'],
  norms: ['attention.LayerNorm', 'output.LayerNorm'],
}

const distilbertNames: Names = {
  layer: 'transformer.layer',
  attention: ['attention.q_lin', 'attention.k_lin', 'attention.v_lin', 'attention.out_lin'],
  norms: ['sa_layer_norm', 'output_layer_norm'],
  feedForward: ['ffn.lin1', 'ffn.lin2'],
  classifier: ['pre_classifier', 'relu', 'classifier'],
  language: ['vocab_transform', 'vocab_layer_norm', 'vocab_projector', 'vocab_projector.bias'],
}

const bidirectional = {
  position_embedding_type: only('absolute'),
  is_decoder: only(false),
  is_causal: only(false),
}

function readBert(config: Config, vocab_size: number, pad_token_id?: number): Encoder {
  const it = readConfig(
    config,
    {
      vocab_size,
      hidden_size: 768,
      num_hidden_layers: 12,
      num_attention_heads: 12,
      intermediate_size: 3072,
      max_position_embeddings: 512,
      type_vocab_size: 2,
      layer_norm_eps: 1e-12,
      pad_token_id: pad_token_id ?? 0,
      relative_attention_num_buckets: 32,
      tie_word_embeddings: true,
    },
    { ...bidirectional, hidden_act: activation },
  )
  return {
    width: it.hidden_size,
    heads: it.num_attention_heads,
    inner: it.intermediate_size,
    activation: it.hidden_act ?? 'gelu',
    epsilon: it.layer_norm_eps,
    layers: it.num_hidden_layers,
    vocabulary: it.vocab_size,
    positions: it.max_position_embeddings,
    types: it.type_vocab_size,
    padId: pad_token_id && it.pad_token_id,
    isTied: it.tie_word_embeddings,
    ...(config.model_type === 'mpnet' && {
      types: 0,
      padId: 1,
      buckets: it.relative_attention_num_buckets,
    }),
  }
}

function readDistilbert(config: Config): Encoder {
  const it = readConfig(
    config,
    {
      vocab_size: 30522,
      dim: 768,
      n_layers: 6,
      n_heads: 12,
      hidden_dim: 3072,
      max_position_embeddings: 512,
      tie_word_embeddings: true,
    },
    { ...bidirectional, activation, ...unread('hidden_act') },
  )
  return {
    width: it.dim,
    heads: it.n_heads,
    inner: it.hidden_dim,
    activation: it.activation ?? 'gelu',
    epsilon: 1e-12,
    layers: it.n_layers,
    vocabulary: it.vocab_size,
    positions: it.max_position_embeddings,
    types: 0,
    isTied: it.tie_word_embeddings,
  }
}

/** With `firstOnly`, the last layer works out only the token that a classifier reads. */
function encode(t: Transformer, model: Encoder, names: Names, firstOnly: boolean): string {
  const { g } = t
  const ids = textInput(g, 'input_ids')
  const padding = paddingBias(g)
  const parts = [t.embed('embeddings.word_embeddings', ids, model.vocabulary)]
  if (model.types > 0) {
    // RoBERTa has a table with one row, and its exports have no such input.
    const types = model.types > 1 ? textInput(g, 'token_type_ids') : g.int(0)
    parts.push(t.embed('embeddings.token_type_embeddings', types, model.types))
  }
  const positions = model.padId === undefined ? positionsOf(g, ids) : skipping(g, ids, model.padId)
  parts.push(t.embed('embeddings.position_embeddings', positions, model.positions))
  let x = t.norm(t.add(...parts), 'embeddings.LayerNorm')
  const whole = model.buckets ? t.add(padding, relativeBias(g, ids, model)) : padding
  for (let layer = 0; layer < model.layers; layer++) {
    const named = (name: string): string => `${names.layer}.${layer}.${name}`
    const isCut = firstOnly && layer === model.layers - 1
    const bias = isCut ? slice(g, whole, 2, 0, 1) : whole
    const projections = names.attention.map(named) as unknown as AttentionNames
    const attend = (keys: string): string =>
      t.attention(isCut ? slice(g, keys, 1, 0, 1) : keys, projections, { keys, bias })
    x = t.residual(x, named(names.norms[0]), attend, isCut)
    const [up, down] = names.feedForward
    x = t.residual(x, named(names.norms[1]), (it) => t.feedForward(it, named(up), named(down)))
  }
  return x
}

function skipping(g: GraphBuilder, ids: string, padId: number): string {
  const isToken = g.op('Cast', [g.op('Not', [g.op('Equal', [ids, g.int(padId)])])], { to: 7 })
  return g.op('Add', [g.op('Mul', [g.op('CumSum', [isToken, g.int(1)]), isToken]), g.int(padId)])
}

/** MPNet's bias for each head and distance. Past `reach` tokens, distances are not told apart. */
function relativeBias(g: GraphBuilder, ids: string, { heads, buckets }: Encoder): string {
  const [reach, exact, perSide] = [128, 8, 16]
  const name = 'encoder.relative_attention_bias.weight'
  const table = g.checkpoint.get(name, [buckets, heads])
  const bucketOf = (offset: number): number => {
    const distance = Math.abs(offset)
    // Rounded as PyTorch rounds, since powers of two lie on the buckets' edges.
    const share = Math.fround(
      Math.fround(Math.log(distance / exact)) / Math.fround(Math.log(reach / exact)),
    )
    const far = Math.min(perSide - 1, exact + Math.floor(share * exact))
    return (offset > 0 ? perSide : 0) + (distance < exact ? distance : far)
  }
  const span = 2 * reach + 1
  const byOffset = g.computed(name, [1, heads, span], () => {
    const values = table.read()
    const at = (index: number) =>
      bucketOf((index % span) - reach) * heads + Math.floor(index / span)
    return Float32Array.from(
      { length: heads * span },
      (_, index) => values[at(index)] ?? Number.NaN,
    )
  })
  const positions = positionsOf(g, ids)
  const offsets = g.op('Sub', [positions, g.op('Unsqueeze', [positions, g.int([1])])])
  const near = g.op('Clip', [offsets, g.int(-reach), g.int(reach)])
  return g.op('Gather', [byOffset, g.op('Add', [near, g.int(reach)])], { axis: 2 })
}

const perToken = ['batch', 'length']

const heads: Record<string, (t: Transformer, x: string, model: Encoder, names: Names) => void> = {
  Model: ({ g }, x, { width }) => g.output('last_hidden_state', x, [...perToken, width]),
  ForSequenceClassification(t, x, { width }, { classifier: [dense, between, last] }) {
    classify(t.g, activate(t.g, t.dense(firstToken(t.g, x), dense), between), last, width)
  },
  ForTokenClassification: ({ g }, x, { width }) => classify(g, x, 'classifier', width, perToken),
  ForQuestionAnswering({ g }, x, { width }) {
    const both = linear(g, x, 'qa_outputs', [2, width])
    for (const [at, name] of ['start_logits', 'end_logits'].entries())
      g.output(name, g.op('Gather', [both, g.int(at)], { axis: 2 }), perToken)
  },
  ForMaskedLM(t, x, model, names) {
    const [{ g }, { vocabulary, width }] = [t, model]
    const [dense, norm, projection, bias] = names.language
    const between =
      names.layer === bertNames.layer && names !== bertNames ? 'gelu' : model.activation
    const hidden = t.norm(activate(g, t.dense(x, dense), between), norm)
    const table = model.isTied ? 'embeddings.word_embeddings' : projection
    const ownBias =
      model.isTied || !g.checkpoint.has(`${projection}.bias`) ? bias : `${projection}.bias`
    const products = linear(g, hidden, table, [vocabulary, width], false)
    g.output('logits', t.add(products, g.weight(ownBias, [vocabulary])), [...perToken, vocabulary])
  },
}

function family(prefix: string, names: Names, read: (config: Config) => Encoder): Family {
  return {
    prefix,
    heads: Object.keys(heads),
    plan(config, head) {
      const model = read(config)
      return (graph) => {
        const t = new Transformer(graph(), model)
        heads[head]?.(
          t,
          encode(t, model, names, head === 'ForSequenceClassification'),
          model,
          names,
        )
      }
    },
  }
}

export const bert = family('bert', bertNames, (it) => readBert(it, 30522))
export const roberta = family('roberta', robertaNames, (it) => readBert(it, 50265, 1))
export const xlmRoberta = family('roberta', robertaNames, (it) => readBert(it, 30522, 1))
export const mpnet = family('mpnet', mpnetNames, (it) => readBert(it, 30527))
export const distilbert = family('distilbert', distilbertNames, readDistilbert)
