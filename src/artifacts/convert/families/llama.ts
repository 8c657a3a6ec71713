// Llama and its kin: Mistral, Qwen2, Qwen3 and SmolLM.
import { count, oneOf, oneOrMore, wholeNumber } from '../../../base/core/values.js'
import { only } from '../../../base/formats/fields.js'
import { activate, activation, lengthOf, linear, slice, textInput, toInt32 } from '../blocks.js'
import type { GraphBuilder } from '../builder.js'
import { type Config, type Family, readConfig, unread } from '../family.js'
import { readRope } from './rope.js'

const llamaDefaults = {
  vocab_size: 32000,
  hidden_size: 4096,
  intermediate_size: 11008,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  max_position_embeddings: 2048,
  rms_norm_eps: 1e-6,
  rope_theta: 10000,
  tie_word_embeddings: false,
  attention_bias: false,
  mlp_bias: false,
  use_sliding_window: false,
  max_window_layers: 28,
  no_rope_layer_interval: 4,
}

const qwenDefaults = {
  vocab_size: 151936,
  intermediate_size: 22016,
  max_position_embeddings: 32768,
}

const defaults: Record<string, Partial<typeof llamaDefaults>> = {
  mistral: { intermediate_size: 14336, max_position_embeddings: 131072 },
  qwen2: qwenDefaults,
  qwen3: qwenDefaults,
  smollm3: {
    vocab_size: 128256,
    hidden_size: 2048,
    num_hidden_layers: 36,
    num_attention_heads: 16,
    max_position_embeddings: 32768,
    rope_theta: 2_000_000,
    tie_word_embeddings: true,
  },
}

const cacheHeads: Record<string, number> = { mistral: 8, qwen2: 32, qwen3: 32, smollm3: 4 }

type Model = ReturnType<typeof readModel>

function readModel(config: Config) {
  // Ministral is Mistral with `layer_types`.
  const type = String(config.model_type).replace('ministral', 'mistral')
  const it = readConfig(
    config,
    { ...llamaDefaults, ...defaults[type] },
    {
      hidden_act: activation,
      head_dim: count,
      num_key_value_heads: count,
      layer_types: oneOrMore(oneOf('full_attention', 'sliding_attention')),
      no_rope_layers: oneOrMore(wholeNumber(0, 1)),
      // transformers' Llama has no window, whatever its config says.
      sliding_window: type === 'llama' ? only() : count,
      partial_rotary_factor: only(1),
      is_causal: only(true),
      ...unread('rope_scaling rope_parameters'),
    },
  )
  const heads = it.num_attention_heads
  const headSize = it.head_dim ?? (type === 'qwen3' ? 128 : Math.floor(it.hidden_size / heads))
  // A null is not the same as a key that is left out.
  const orDefault = (key: string, value: number | undefined) => (key in config ? undefined : value)
  const hasWindow = type === 'mistral' || it.use_sliding_window
  const ownWindow = orDefault('sliding_window', /mistral|qwen/.test(type) ? 4096 : undefined)
  const window = hasWindow ? ((it.sliding_window as number | undefined) ?? ownWindow) : undefined
  const rotates = (layer: number): boolean =>
    type !== 'smollm3' ||
    Boolean(it.no_rope_layers?.[layer] ?? (layer + 1) % it.no_rope_layer_interval)
  const slides = (layer: number): boolean => {
    if (it.layer_types) return it.layer_types[layer] === 'sliding_attention'
    if (type === 'mistral') return true
    return type === 'smollm3' ? !rotates(layer) : layer >= it.max_window_layers
  }
  return {
    ...it,
    width: it.hidden_size,
    heads,
    headSize,
    cacheHeads:
      it.num_key_value_heads ?? orDefault('num_key_value_heads', cacheHeads[type]) ?? heads,
    hasInputBias: type === 'qwen2' || (type !== 'mistral' && it.attention_bias),
    hasOutputBias: !/qwen2|mistral/.test(type) && it.attention_bias,
    hasMlpBias: /llama|smollm3/.test(type) && it.mlp_bias,
    normalizesHeads: type === 'qwen3',
    rope: readRope(config, it.rope_theta, headSize, it.max_position_embeddings),
    rotates,
    windowOf: (layer: number) => (window !== undefined && slides(layer) ? window : -1),
  }
}

/** The cosines and the sines, each [positions, pairs]. Pairs past the model's own do not turn. */
function ropeTables(g: GraphBuilder, { rope, max_position_embeddings }: Model, pairs: number) {
  return [Math.cos, Math.sin].map((wave) =>
    g.streamed(`rope.${wave.name}`, [max_position_embeddings, pairs], (start, length) => {
      const values = new Float32Array(length)
      for (let at = 0; at < length; at++) {
        const [position, pair] = [Math.floor((start + at) / pairs), (start + at) % pairs]
        values[at] = rope.gain * wave(Math.fround(position * (rope.rates[pair] ?? 0)))
      }
      return values
    }),
  )
}

function build(g: GraphBuilder, model: Model, generates: boolean): void {
  const { width, heads, cacheHeads, headSize, vocab_size: vocabulary } = model
  const ids = textInput(g, 'input_ids')
  const mask = g.input('attention_mask', 'int64', ['batch', generates ? 'total' : 'length'])
  const tokens = g.op('ReduceSum', [mask, g.int([1])], { keepdims: 0 })
  const lastPositions = toInt32(g, g.op('Sub', [tokens, g.int(1)]))
  const total = toInt32(g, lengthOf(g, mask, 1))
  // GroupQueryAttention turns only heads whose size is a multiple of 16, so others get zeros.
  const size = Math.ceil(headSize / 16) * 16
  const tables = ropeTables(g, model, size / 2)
  const resized = (x: string, from: number, to: number, count: number): string => {
    if (from === to) return x
    const halves = g.op('Reshape', [x, g.int([0, 0, 2 * count, from / 2])])
    const changed =
      to < from
        ? slice(g, halves, 3, 0, to / 2)
        : g.op('Pad', [halves, g.int([0, 0, 0, 0, 0, 0, 0, (to - from) / 2])])
    return g.op('Reshape', [changed, g.int([0, 0, count * to])])
  }
  const norm = (x: string, name: string, length = width): string =>
    g.op('SimplifiedLayerNormalization', [x, g.weight(`${name}.weight`, [length])], {
      epsilon: { float: model.rms_norm_eps },
    })

  function attention(x: string, layer: number): string {
    const name = `layers.${layer}.self_attn`
    const projected = ['q', 'k', 'v'].map((kind) => {
      const count = kind === 'q' ? heads : cacheHeads
      let y = linear(g, x, `${name}.${kind}_proj`, [count * headSize, width], model.hasInputBias)
      if (model.normalizesHeads && kind !== 'v') {
        const split = g.op('Reshape', [y, g.int([0, 0, count, headSize])])
        const normalized = norm(split, `${name}.${kind}_norm`, headSize)
        y = g.op('Reshape', [normalized, g.int([0, 0, count * headSize])])
      }
      return resized(y, headSize, size, count)
    })
    const cacheShape = (length: string) => ['batch', cacheHeads, length, size]
    const past = ['key', 'value'].map((kind) =>
      generates ? g.input(`past_key_values.${layer}.${kind}`, 'float32', cacheShape('past')) : '',
    )
    const rotates = model.rotates(layer)
    const [attended = '', key = '', value = ''] = g.ops(
      3,
      'com.microsoft.GroupQueryAttention',
      [...projected, ...past, lastPositions, total, ...(rotates ? tables : [])],
      {
        num_heads: heads,
        kv_num_heads: cacheHeads,
        scale: { float: headSize ** -0.5 },
        do_rotary: Number(rotates),
        local_window_size: model.windowOf(layer),
      },
    )
    for (const [kind, tensor] of generates ? Object.entries({ key, value }) : [])
      g.output(`present.${layer}.${kind}`, tensor, cacheShape('total'))
    const joined = resized(attended, size, headSize, heads)
    return linear(g, joined, `${name}.o_proj`, [width, heads * headSize], model.hasOutputBias)
  }

  function feedForward(x: string, layer: number): string {
    const [name, inner] = [`layers.${layer}.mlp`, model.intermediate_size]
    const up = (kind: string) =>
      linear(g, x, `${name}.${kind}_proj`, [inner, width], model.hasMlpBias)
    const hidden = g.op('Mul', [activate(g, up('gate'), model.hidden_act ?? 'silu'), up('up')])
    return linear(g, hidden, `${name}.down_proj`, [width, inner], model.hasMlpBias)
  }

  let x = g.op('Gather', [g.weight('embed_tokens.weight', [vocabulary, width]), ids])
  for (let layer = 0; layer < model.num_hidden_layers; layer++) {
    const name = `layers.${layer}`
    x = g.op('Add', [x, attention(norm(x, `${name}.input_layernorm`), layer)])
    x = g.op('Add', [x, feedForward(norm(x, `${name}.post_attention_layernorm`), layer)])
  }
  x = norm(x, 'norm')
  if (!generates) return void g.output('last_hidden_state', x, ['batch', 'length', width])
  // transformers too takes a head that was saved over the tie.
  const isTied = model.tie_word_embeddings && !g.checkpoint.has('lm_head.weight')
  const logits = linear(g, x, isTied ? 'embed_tokens' : 'lm_head', [vocabulary, width], false)
  g.output('logits', logits, ['batch', 'length', vocabulary])
}

export const llama: Family = {
  prefix: 'model',
  heads: ['Model', 'ForCausalLM'],
  plan(config, head) {
    const model = readModel(config)
    return (graph) => build(graph(), model, head === 'ForCausalLM')
  },
}
