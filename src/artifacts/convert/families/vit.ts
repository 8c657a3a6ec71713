// ViT and DINOv2: an encoder over an image's patches.
import { count, oneOrMore } from '../../../base/core/values.js'
import {
  type AttentionNames,
  activate,
  activation,
  classify,
  firstToken,
  linear,
  slice,
  Transformer,
} from '../blocks.js'
import type { GraphBuilder } from '../builder.js'
import { type Config, type Family, readConfig, unread } from '../family.js'

type Model = ReturnType<typeof readModel>

function readModel(config: Config) {
  const isDino = config.model_type === 'dinov2'
  const it = readConfig(
    config,
    {
      hidden_size: 768,
      num_hidden_layers: 12,
      num_attention_heads: 12,
      intermediate_size: 3072,
      mlp_ratio: 4,
      layer_norm_eps: isDino ? 1e-6 : 1e-12,
      num_channels: 3,
      qkv_bias: true,
      use_swiglu_ffn: false,
    },
    {
      hidden_act: activation,
      pooler_act: activation,
      image_size: oneOrMore(count),
      patch_size: oneOrMore(count),
      ...unread('apply_layernorm'),
    },
  )
  const pair = ([height, width]: readonly number[] = [], size = 0): [number, number] => [
    height ?? size,
    width ?? height ?? size,
  ]
  const [image, patch] = [pair(it.image_size, 224), pair(it.patch_size, isDino ? 14 : 16)]
  const isGated = isDino && it.use_swiglu_ffn
  const wide = isDino ? Math.floor(it.hidden_size * it.mlp_ratio) : it.intermediate_size
  return {
    ...it,
    isDino,
    isGated,
    image,
    patch,
    grid: [Math.floor(image[0] / patch[0]), Math.floor(image[1] / patch[1])] as const,
    width: it.hidden_size,
    heads: it.num_attention_heads,
    inner: isGated ? Math.ceil(Math.floor((wide * 2) / 3) / 8) * 8 : wide,
    activation: it.hidden_act ?? 'gelu',
    epsilon: it.layer_norm_eps,
    normalizesFirst: true,
  }
}

/** From [batch, width, rows, columns] to a token for each place. */
export function toTokens(g: GraphBuilder, x: string): string {
  return g.op('Transpose', [g.op('Reshape', [x, g.int([0, 0, -1])])], { perm: [0, 2, 1] })
}

function embed(t: Transformer, { isDino, image, patch, grid, width, num_channels }: Model): string {
  const { g } = t
  const sides = isDino ? ['height', 'width'] : image
  const pixels = g.input('pixel_values', 'float32', ['batch', num_channels, ...sides])
  const name = 'embeddings.patch_embeddings.projection'
  const kernel = g.weight(`${name}.weight`, [width, num_channels, ...patch])
  const patches = g.op('Conv', [pixels, kernel, g.weight(`${name}.bias`, [width])], {
    strides: patch,
    kernel_shape: patch,
  })
  const table = g.weight('embeddings.position_embeddings', [1, grid[0] * grid[1] + 1, width])
  let positions = slice(g, table, 1, 1)
  if (isDino) {
    // It takes images of any size, and scales its grid of positions to theirs.
    const byChannel = g.op('Transpose', [positions], { perm: [0, 2, 1] })
    const trained = g.op('Reshape', [byChannel, g.int([1, width, ...grid])])
    const size = g.op('Concat', [g.int([1, width]), g.op('Shape', [patches], { start: 2 })], {
      axis: 0,
    })
    positions = toTokens(g, g.op('Resize', [trained, '', '', size], { mode: 'cubic' }))
  }
  const first = t.add(g.weight('embeddings.cls_token', [1, 1, width]), slice(g, table, 1, 0, 1))
  const withFirst = g.op('Pad', [toTokens(g, patches), g.int([0, 1, 0, 0, 0, 0])])
  return t.add(withFirst, g.op('Concat', [first, positions], { axis: 1 }))
}

const attentionNames = ['attention.query', 'attention.key', 'attention.value', 'output.dense']

/** With `firstOnly`, the last layer works out only the token that a classifier reads. */
function encode(t: Transformer, model: Model, firstOnly: boolean): string {
  const [{ g }, { isDino, width, inner, num_hidden_layers: layers }] = [t, model]
  const [before, after] = isDino ? ['norm1', 'norm2'] : ['layernorm_before', 'layernorm_after']
  const biases = attentionNames.map(() => model.qkv_bias)
  let x = embed(t, model)
  for (let layer = 0; layer < layers; layer++) {
    const named = (name = ''): string => `encoder.layer.${layer}.${name}`
    const scaled = (y: string, which: number): string =>
      isDino ? g.op('Mul', [y, g.weight(named(`layer_scale${which}.lambda1`), [width])]) : y
    const isCut = firstOnly && layer === layers - 1
    const names = attentionNames.map((it) => named(`attention.${it}`)) as unknown as AttentionNames
    const attend = (keys: string): string =>
      scaled(t.attention(isCut ? slice(g, keys, 1, 0, 1) : keys, names, { keys, biases }), 1)
    const feed = (y: string): string => {
      if (!isDino) return t.feedForward(y, named('intermediate.dense'), named('output.dense'))
      if (!model.isGated) return t.feedForward(y, named('mlp.fc1'), named('mlp.fc2'))
      const both = linear(g, y, named('mlp.weights_in'), [2 * inner, width])
      const [gate = '', up = ''] = g.ops(2, 'Split', [both], { axis: -1, num_outputs: 2 })
      const hidden = g.op('Mul', [activate(g, gate, 'silu'), up])
      return linear(g, hidden, named('mlp.weights_out'), [width, inner])
    }
    x = t.residual(x, named(before), attend, isCut)
    x = t.residual(x, named(after), (y) => scaled(feed(y), 2))
  }
  return t.norm(x, 'layernorm')
}

function addClassifier(t: Transformer, model: Model): void {
  const [{ g }, { isDino, width }] = [t, model]
  const x = encode(t, model, !isDino)
  const parts = [firstToken(g, x)]
  if (isDino) parts.push(g.op('ReduceMean', [slice(g, x, 1, 1), g.int([1])], { keepdims: 0 }))
  classify(g, g.op('Concat', parts, { axis: 1 }), 'classifier', parts.length * width)
}

function addFeatures(t: Transformer, model: Model): void {
  const [{ g }, { isDino, width }] = [t, model]
  const x = encode(t, model, false)
  const first = firstToken(g, x)
  g.output('last_hidden_state', x, ['batch', 'tokens', width])
  if (isDino) g.output('pooler_output', first, ['batch', width])
  else if (g.checkpoint.has('pooler.dense.weight')) {
    const [size = 0] = g.checkpoint.get('pooler.dense.weight', [undefined, width]).dims
    const pooled = linear(g, first, 'pooler.dense', [size, width])
    g.output('pooler_output', activate(g, pooled, model.pooler_act ?? 'tanh'), ['batch', size])
  }
}

function family(prefix: string): Family {
  return {
    prefix,
    heads: ['Model', 'ForImageClassification'],
    plan(config, head) {
      const model = readModel(config)
      const add = head === 'Model' ? addFeatures : addClassifier
      return (graph) => add(new Transformer(graph(), model), model)
    },
  }
}

export const vit = family('vit')
export const dinov2 = family('dinov2')
