// BART as a classifier, Whisper and DETR, whose layers have the same parts under the same names.
import { isRecord } from '../../../base/core/collections.js'
import { flag } from '../../../base/core/values.js'
import { only, type Schema } from '../../../base/formats/fields.js'
import {
  type AttentionNames,
  type AttentionOptions,
  activate,
  activation,
  classify,
  lengthOf,
  linear,
  paddingBias,
  positionsOf,
  slice,
  Transformer,
  textInput,
  toInt32,
} from '../blocks.js'
import type { GraphBuilder } from '../builder.js'
import { type Config, type Family, readConfig, unread } from '../family.js'
import { type ResNet, readResNet, resnetFeatures, timmResNet } from './resnet.js'
import { toTokens } from './vit.js'

type Side = 'encoder' | 'decoder'
type Attend = (x: string, names: AttentionNames, layer: number) => string

/** `sizes` are the defaults of the width, the layers, the heads and the feed-forward width. */
function readModel<Defaults extends object>(
  config: Config,
  [d_model, layers, heads, inner]: readonly [number, number, number, number],
  defaults: Defaults,
  schema: Schema,
) {
  const it = readConfig(
    config,
    {
      d_model,
      encoder_layers: layers,
      decoder_layers: layers,
      encoder_attention_heads: heads,
      decoder_attention_heads: heads,
      encoder_ffn_dim: inner,
      decoder_ffn_dim: inner,
      ...defaults,
    },
    {
      ...unread('max_position_embeddings'),
      scale_embedding: flag,
      ...schema,
      activation_function: activation,
    },
  )
  const stack = (g: GraphBuilder, side: Side) =>
    new Transformer(g, {
      width: it.d_model,
      heads: it[`${side}_attention_heads`],
      inner: it[`${side}_ffn_dim`],
      activation: it.activation_function ?? (config.model_type === 'detr' ? 'relu' : 'gelu'),
      epsilon: 1e-5,
      normalizesFirst: config.model_type === 'whisper',
    })
  /** `attentions` are the self-attention and, in a decoder, the cross-attention. */
  const run = (t: Transformer, side: Side, input: string, ...attentions: Attend[]): string => {
    let x = input
    for (let layer = 0; layer < it[`${side}_layers`]; layer++) {
      const name = `${side}.layers.${layer}`
      for (const [at, attend] of attentions.entries()) {
        const part = `${name}.${at === 0 ? 'self_attn' : 'encoder_attn'}`
        x = t.residual(x, `${part}_layer_norm`, (y) => attend(y, projectionsOf(part), layer))
      }
      const feed = (y: string): string => t.feedForward(y, `${name}.fc1`, `${name}.fc2`)
      x = t.residual(x, `${name}.final_layer_norm`, feed)
    }
    return x
  }
  return { it, stack, run }
}

function projectionsOf(name: string): AttentionNames {
  return [`${name}.q_proj`, `${name}.k_proj`, `${name}.v_proj`, `${name}.out_proj`]
}

function attending(t: Transformer, options: AttentionOptions): Attend {
  return (x, names) => t.attention(x, names, options)
}

export const bart: Family = {
  prefix: 'model',
  heads: ['ForSequenceClassification'],
  plan(config) {
    const { it, stack, run } = readModel(
      config,
      [1024, 12, 16, 4096],
      {
        vocab_size: 50265,
        max_position_embeddings: 1024,
        eos_token_id: 2,
        decoder_start_token_id: 2,
      },
      {
        tie_word_embeddings: only(true),
        normalize_embedding: only(true),
        ...unread('force_bos_token_to_be_generated'),
      },
    )
    return (graph) => {
      const g = graph()
      const [encoder, decoder] = [stack(g, 'encoder'), stack(g, 'decoder')]
      const ids = textInput(g, 'input_ids')
      const bias = paddingBias(g)
      const table = ['encoder', 'decoder']
        .map((side) => `${side}.embed_tokens`)
        .find((name) => g.checkpoint.has(`${name}.weight`))
      const embed = (side: Side, tokens: string): string => {
        const words = encoder.embed(table ?? 'shared', tokens, it.vocab_size)
        const scaled = config.scale_embedding
          ? g.op('Mul', [words, g.float(it.d_model ** 0.5)])
          : words
        const rows = it.max_position_embeddings + 2
        const places = encoder.embed(`${side}.embed_positions`, positionsOf(g, ids, g.int(2)), rows)
        return encoder.norm(encoder.add(scaled, places), `${side}.layernorm_embedding`)
      }
      const keys = run(encoder, 'encoder', embed('encoder', ids), attending(encoder, { bias }))
      const start = g.int(it.decoder_start_token_id)
      const shifted = g.op('Pad', [slice(g, ids, 1, 0, -1), g.int([0, 1, 0, 0]), start])
      const attentions = [{ isCausal: true }, { keys, bias }].map((how) => attending(decoder, how))
      const x = run(decoder, 'decoder', embed('decoder', shifted), ...attentions)
      const isEnd = toInt32(g, g.op('Equal', [ids, g.int(it.eos_token_id)]))
      const last = g.op('ArgMax', [isEnd], { axis: 1, select_last_index: 1 })
      const summary = g.op('GatherND', [x, last], { batch_dims: 1 })
      const hidden = activate(g, decoder.dense(summary, 'classification_head.dense'), 'tanh')
      classify(g, hidden, 'classification_head.out_proj', it.d_model)
    }
  },
}

/** The encoder gives each decoder layer's keys and values, so that one decoder serves every step. */
export const whisper: Family = {
  prefix: 'model',
  heads: ['ForConditionalGeneration'],
  plan(config) {
    const { it, stack, run } = readModel(
      config,
      [384, 4, 6, 1536],
      {
        vocab_size: 51865,
        num_mel_bins: 80,
        max_source_positions: 1500,
        max_target_positions: 448,
      },
      unread('alignment_heads'),
    )
    const { d_model: width, decoder_attention_heads: heads, max_source_positions: frames } = it
    const cacheShape = (batch: string, length: string | number) => [
      batch,
      heads,
      length,
      width / heads,
    ]
    const biases = [true, false, true]

    function buildEncoder(g: GraphBuilder): void {
      const t = stack(g, 'encoder')
      let x = g.input('input_features', 'float32', ['batch', it.num_mel_bins, 2 * frames])
      for (const [stride, inputs] of [
        [1, it.num_mel_bins],
        [2, width],
      ] as const) {
        const name = `encoder.conv${stride}`
        const weights = [
          g.weight(`${name}.weight`, [width, inputs, 3]),
          g.weight(`${name}.bias`, [width]),
        ]
        x = activate(g, g.op('Conv', [x, ...weights], { strides: [stride], pads: [1, 1] }), 'gelu')
      }
      const places = g.weight('encoder.embed_positions.weight', [frames, width])
      x = t.add(g.op('Transpose', [x], { perm: [0, 2, 1] }), places)
      x = t.norm(run(t, 'encoder', x, attending(t, { biases })), 'encoder.layer_norm')
      for (let layer = 0; layer < it.decoder_layers; layer++) {
        const [, ...names] = projectionsOf(`decoder.layers.${layer}.encoder_attn`)
        for (const [at, kind] of ['key', 'value'].entries()) {
          const projected = t.dense(x, names[at] as string, biases[at + 1])
          const split = g.op('Reshape', [projected, g.int([0, 0, heads, width / heads])])
          const byHead = g.op('Transpose', [split], { perm: [0, 2, 1, 3] })
          g.output(`present.${layer}.encoder.${kind}`, byHead, cacheShape('batch', frames))
        }
      }
    }

    function buildDecoder(g: GraphBuilder): void {
      const t = stack(g, 'decoder')
      const ids = textInput(g, 'input_ids')
      const cache = (layer: number, side: Side): string[] =>
        ['key', 'value'].map((kind) => {
          const shape =
            side === 'decoder' ? cacheShape('batch', 'past') : cacheShape('sounds', frames)
          return g.input(`past_key_values.${layer}.${side}.${kind}`, 'float32', shape)
        })
      const attendToPast: Attend = (x, names, layer) => {
        const projected = biases.map((hasBias, at) => t.dense(x, names[at] as string, hasBias))
        const inputs = [...projected, '', '', '', ...cache(layer, 'decoder')]
        const [attended = '', key = '', value = ''] = t.attend(inputs, true)
        for (const [kind, tensor] of Object.entries({ key, value }))
          g.output(`present.${layer}.decoder.${kind}`, tensor, cacheShape('batch', 'total'))
        return t.dense(attended, names[3])
      }
      // The beams of one sound become queries of one row, so that they share its keys.
      const attendToSound: Attend = (x, names, layer) => {
        const [key = '', value = ''] = cache(layer, 'encoder')
        const sounds = g.op('Shape', [key], { end: 1 })
        const shape = g.op('Concat', [sounds, g.int([-1, width])], { axis: 0 })
        const [attended = ''] = t.attend([
          g.op('Reshape', [t.dense(x, names[0]), shape]),
          key,
          value,
        ])
        return t.dense(g.op('Reshape', [attended, g.op('Shape', [x])]), names[3])
      }
      const positions = positionsOf(g, ids, lengthOf(g, 'past_key_values.0.decoder.key', 2))
      const embedded = t.add(
        t.embed('decoder.embed_tokens', ids, it.vocab_size),
        t.embed('decoder.embed_positions', positions, it.max_target_positions),
      )
      const x = t.norm(
        run(t, 'decoder', embedded, attendToPast, attendToSound),
        'decoder.layer_norm',
      )
      const table = config.tie_word_embeddings === false ? 'proj_out' : 'decoder.embed_tokens'
      const logits = linear(g, x, table, [it.vocab_size, width], false)
      g.output('logits', logits, ['batch', 'length', it.vocab_size])
    }

    return (graph) => {
      buildDecoder(graph('decoder_with_past_model.onnx'))
      buildEncoder(graph('encoder_model.onnx'))
    }
  },
}

/** Undefined unless it is a plain ResNet. */
function backboneOf({ backbone, backbone_config: given, dilation }: Config): ResNet | undefined {
  const prefix = 'backbone.conv_encoder.model.'
  if (dilation) return undefined
  if (!isRecord(given)) return timmResNet(backbone ?? 'resnet50', prefix)
  if (given.model_type === 'resnet') return readResNet(given, prefix)
  return (given.output_stride ?? 32) === 32 ? timmResNet(given.backbone, prefix) : undefined
}

/** [1, rows * columns, width]: sines and cosines of each place's row, and then of its column. */
function sinePositions(g: GraphBuilder, features: string, width: number): string {
  const half = width / 2
  const table = (name: string, at: (index: number) => number): string =>
    g.computed(name, [half], () => Float32Array.from({ length: half }, (_, index) => at(index)))
  const rates = table('rates', (at) => (2 * Math.PI) / 10000 ** ((at - (at % 2)) / half))
  const phases = table('phases', (at) => ((at % 2) * Math.PI) / 2)
  const grid = g.op('Concat', [g.op('Shape', [features], { start: 2 }), g.int([half])], { axis: 0 })
  const halves = [
    [1, 2],
    [0, 2],
  ].map((added, at) => {
    const length = g.op('Cast', [lengthOf(g, features, 2 + at)], { to: 1 })
    const one = g.float(1)
    const places = g.op('Range', [one, g.op('Add', [length, one]), one])
    const shares = g.op('Div', [places, g.op('Add', [length, g.float(1e-6)])])
    const angles = g.op('Mul', [g.op('Unsqueeze', [shares, g.int(added)]), rates])
    return g.op('Expand', [g.op('Sin', [g.op('Add', [angles, phases])]), grid])
  })
  return g.op('Reshape', [g.op('Concat', halves, { axis: 2 }), g.int([1, -1, width])])
}

export const detr: Family = {
  prefix: 'model',
  heads: ['ForObjectDetection'],
  covers: (config) => backboneOf(config) !== undefined,
  plan(config) {
    const { it, stack, run } = readModel(
      config,
      [256, 6, 8, 2048],
      { num_queries: 100 },
      { position_embedding_type: only('sine') },
    )
    const { d_model: width, num_queries: count } = it
    return (graph) => {
      const g = graph()
      const [encoder, decoder] = [stack(g, 'encoder'), stack(g, 'decoder')]
      const features = resnetFeatures(g, backboneOf(config) as ResNet)
      const projected = g.op('Conv', [
        features.x,
        g.weight('input_projection.weight', [width, features.width, 1, 1]),
        g.weight('input_projection.bias', [width]),
      ])
      const places = sinePositions(g, projected, width)
      const queries = g.weight('query_position_embeddings.weight', [count, width])
      // Positions are added to the queries and keys of every layer, but never to the values.
      const values = run(encoder, 'encoder', toTokens(g, projected), (x, names) =>
        encoder.attention(encoder.add(x, places), names, { values: x }),
      )
      const keys = encoder.add(values, places)
      const shape = g.op('Concat', [g.op('Shape', [values], { end: 1 }), g.int([count, width])], {
        axis: 0,
      })
      const decoded = run(
        decoder,
        'decoder',
        g.op('Expand', [g.float(0), shape]),
        (x, names) => decoder.attention(decoder.add(x, queries), names, { values: x }),
        (x, names) => decoder.attention(decoder.add(x, queries), names, { keys, values }),
      )
      let x = decoder.norm(decoded, 'decoder.layernorm')
      classify(g, x, 'class_labels_classifier', width, ['batch', count])
      for (const at of [0, 1]) x = g.op('Relu', [decoder.dense(x, `bbox_predictor.layers.${at}`)])
      const boxes = g.op('Sigmoid', [linear(g, x, 'bbox_predictor.layers.2', [4, width])])
      g.output('pred_boxes', boxes, ['batch', count, 4])
    }
  },
}
