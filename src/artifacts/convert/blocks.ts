// The layers that transformers are made of.
import { ServeError } from '../../base/core/errors.js'
import { oneOf } from '../../base/core/values.js'
import type { GraphBuilder } from './builder.js'

type Activate = (g: GraphBuilder, x: string) => string

const gelu: Activate = (g, x) => g.op('com.microsoft.Gelu', [x])
const tanhGelu: Activate = (g, x) => g.op('com.microsoft.FastGelu', [x])
const silu: Activate = (g, x) => g.op('Mul', [x, g.op('Sigmoid', [x])])

/** By their names in transformers. */
const activations = {
  gelu,
  gelu_python: gelu,
  gelu_new: tanhGelu,
  gelu_fast: tanhGelu,
  gelu_accurate: tanhGelu,
  gelu_pytorch_tanh: tanhGelu,
  quick_gelu: (g, x) => g.op('Mul', [x, g.op('Sigmoid', [g.op('Mul', [x, g.float(1.702)])])]),
  relu: (g, x) => g.op('Relu', [x]),
  silu,
  swish: silu,
  tanh: (g, x) => g.op('Tanh', [x]),
  linear: (_, x) => x,
} satisfies Record<string, Activate>

export type Activation = keyof typeof activations

export const activation = oneOf(...(Object.keys(activations) as Activation[]))

export function activate(g: GraphBuilder, x: string, name: Activation): string {
  return activations[name](g, x)
}

/** With no `outputs`, the layer has as many as its weights. */
export function linear(
  g: GraphBuilder,
  x: string,
  name: string,
  [outputs, inputs]: readonly [number | undefined, number],
  hasBias = true,
): string {
  const product = g.op('MatMul', [x, g.matrix(`${name}.weight`, [outputs, inputs])])
  return hasBias ? g.op('Add', [product, g.weight(`${name}.bias`, [outputs])]) : product
}

/** A model's last layer, as its output `logits`. `axes` are those before the classes. */
export function classify(
  g: GraphBuilder,
  x: string,
  name: string,
  width: number,
  axes: readonly (string | number)[] = ['batch'],
): void {
  const [classes = 0] = g.checkpoint.get(`${name}.weight`, [undefined, width]).dims
  g.output('logits', linear(g, x, name, [classes, width]), [...axes, classes])
}

export function slice(
  g: GraphBuilder,
  x: string,
  axis: number,
  start: number,
  end = 2 ** 31,
): string {
  return g.op('Slice', [x, g.int([start]), g.int([end]), g.int([axis])])
}

export function firstToken(g: GraphBuilder, x: string): string {
  return g.op('Gather', [x, g.int(0)], { axis: 1 })
}

/** As a scalar. */
export function lengthOf(g: GraphBuilder, x: string, axis: number): string {
  return g.op('Gather', [g.op('Shape', [x]), g.int(axis)])
}

/** `first`, `first + 1` and so on: a number for each token of `ids`. */
export function positionsOf(g: GraphBuilder, ids: string, first = g.int(0)): string {
  return g.op('Range', [first, g.op('Add', [first, lengthOf(g, ids, 1)]), g.int(1)])
}

export function textInput(g: GraphBuilder, name: string): string {
  return g.input(name, 'int64', ['batch', 'length'])
}

/** The input `attention_mask`, as the bias that hides padding from attention. */
export function paddingBias(g: GraphBuilder): string {
  const mask = g.op('Cast', [textInput(g, 'attention_mask')], { to: 1 })
  // Low enough to weigh nothing, and finite in float16.
  const bias = g.op('Mul', [g.op('Sub', [mask, g.float(1)]), g.float(30_000)])
  return g.op('Unsqueeze', [bias, g.int([1, 2])])
}

export function toInt32(g: GraphBuilder, x: string): string {
  return g.op('Cast', [x], { to: 6 })
}

export interface Sizes {
  readonly width: number
  readonly heads: number
  /** Of the feed-forward network's hidden layer. */
  readonly inner: number
  readonly activation: Activation
  readonly epsilon: number
  /** Each sublayer normalizes its input, and not its sum with the residual. */
  readonly normalizesFirst?: boolean
}

/** Those of the query, key, value and output projections. */
export type AttentionNames = readonly [string, string, string, string]

export interface AttentionOptions {
  /** Default: the queries. */
  readonly keys?: string
  /** Default: the keys. */
  readonly values?: string
  /** Added to the scores, which are [batch, heads, queries, keys]. */
  readonly bias?: string | undefined
  /** Not with a `bias`. */
  readonly isCausal?: boolean
  /** Which of the query, key and value projections have a bias. Default: all. */
  readonly biases?: readonly boolean[]
}

/** A stack of layers of one size. */
export class Transformer {
  constructor(
    readonly g: GraphBuilder,
    readonly sizes: Sizes,
  ) {
    const { width, heads } = sizes
    if (width % heads === 0) return
    const message = `config.json gives a width of ${width}, which ${heads} attention heads cannot share`
    throw new ServeError('INVALID_MODEL', message)
  }

  /** `rows` is how many the table must have. */
  embed(name: string, ids: string, rows: number): string {
    return this.g.op('Gather', [this.g.weight(`${name}.weight`, [rows, this.sizes.width]), ids])
  }

  add(...[first = '', ...others]: string[]): string {
    return others.reduce((total, x) => this.g.op('Add', [total, x]), first)
  }

  /** A linear layer that keeps the width. */
  dense(x: string, name: string, hasBias = true): string {
    return linear(this.g, x, name, [this.sizes.width, this.sizes.width], hasBias)
  }

  norm(x: string, name: string): string {
    const { g, sizes } = this
    const weights = ['weight', 'bias'].map((it) => g.weight(`${name}.${it}`, [sizes.width]))
    return g.op('LayerNormalization', [x, ...weights], { epsilon: { float: sizes.epsilon } })
  }

  /** With `firstOnly`, the result is the first token's alone. */
  residual(x: string, norm: string, sublayer: (x: string) => string, firstOnly = false): string {
    const kept = firstOnly ? slice(this.g, x, 1, 0, 1) : x
    return this.sizes.normalizesFirst
      ? this.add(sublayer(this.norm(x, norm)), kept)
      : this.norm(this.add(sublayer(x), kept), norm)
  }

  attention(queries: string, names: AttentionNames, options: AttentionOptions = {}): string {
    const { keys = queries, values = keys, bias, biases = [] } = options
    const projected = [queries, keys, values].map((x, at) =>
      this.dense(x, names[at] as string, biases[at] ?? true),
    )
    const [attended = ''] =
      bias === undefined
        ? this.attend(projected, options.isCausal)
        : [this.#attendWith(projected, bias)]
    return this.dense(attended, names[3])
  }

  /** With a bias, the fused operator loses its fast kernel, and is up to a tenth slower than these. */
  #attendWith(projected: readonly string[], bias: string): string {
    const [{ g }, { heads, width }] = [this, this.sizes]
    const [query = '', key = '', value = ''] = projected.map((x, at) =>
      g.op('Transpose', [g.op('Reshape', [x, g.int([0, 0, heads, width / heads])])], {
        perm: at === 1 ? [0, 2, 3, 1] : [0, 2, 1, 3],
      }),
    )
    const scores = g.op('Mul', [g.op('MatMul', [query, key]), g.float((width / heads) ** -0.5)])
    const attended = g.op('MatMul', [g.op('Softmax', [this.add(scores, bias)]), value])
    const byToken = g.op('Transpose', [attended], { perm: [0, 2, 1, 3] })
    return g.op('Reshape', [byToken, g.int([0, 0, width])])
  }

  /** The runtime's MultiHeadAttention. With a cache, it also gives the new keys and values. */
  attend(inputs: readonly string[], isCausal = false): string[] {
    const attributes = { num_heads: this.sizes.heads, unidirectional: Number(isCausal) }
    const count = inputs.length > 6 ? 3 : 1
    return this.g.ops(count, 'com.microsoft.MultiHeadAttention', inputs, attributes)
  }

  feedForward(x: string, up: string, down: string): string {
    const { g, sizes } = this
    const hidden = activate(g, linear(g, x, up, [sizes.inner, sizes.width]), sizes.activation)
    return linear(g, hidden, down, [sizes.width, sizes.inner])
  }
}
