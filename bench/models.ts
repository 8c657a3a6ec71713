import {
  encodeModel,
  floats,
  type Graph,
  type Node,
  type Weight,
} from '../src/artifacts/onnx/encode.js'
import type { LoopRow } from './bare-loop.js'

export interface BenchModel {
  readonly name: string
  readonly description: string
  /** Of one row of the input `x`. The output is `y`. */
  readonly rowDims: readonly number[]
  encode(): Uint8Array
}

/** Evenly spread in -1..1, and the same on every run. */
export function noise(count: number, seed: number): Float32Array {
  let state = seed * 7919 + 1
  return Float32Array.from({ length: count }, () => {
    state = (state * 48271) % 2147483647
    return state / 1073741823.5 - 1
  })
}

/** Scaled so that values neither grow nor fade from layer to layer. */
function layerWeights(dims: readonly number[], fanIn: number, seed: number): Weight {
  const count = dims.reduce((product, size) => product * size)
  return floats(
    dims,
    noise(count, seed).map((value) => value * Math.sqrt(6 / fanIn)),
  )
}

function perceptron(widths: readonly number[]): Graph {
  const nodes: Node[] = []
  const weights: Record<string, Weight> = {}
  const last = widths.length - 2
  for (let layer = 0; layer <= last; layer++) {
    const [from = 0, to = 0] = widths.slice(layer)
    weights[`w${layer}`] = layerWeights([from, to], from, layer)
    nodes.push([
      'MatMul',
      [layer === 0 ? 'x' : `h${layer}`, `w${layer}`],
      [layer === last ? 'y' : `m${layer}`],
    ])
    if (layer < last) nodes.push(['Relu', [`m${layer}`], [`h${layer + 1}`]])
  }
  return {
    inputs: [['x', 'float32', ['N', widths[0] ?? 0]]],
    outputs: [['y', 'float32', ['N', widths.at(-1) ?? 0]]],
    nodes,
    weights,
  }
}

function convolutionalNet(layers: number, channels: number): Graph {
  const nodes: Node[] = []
  const weights: Record<string, Weight> = { head: layerWeights([channels, 10], channels, layers) }
  for (let layer = 0; layer < layers; layer++) {
    const from = layer === 0 ? 3 : channels
    weights[`w${layer}`] = layerWeights([channels, from, 3, 3], from * 9, layer)
    nodes.push([
      'Conv',
      [layer === 0 ? 'x' : `h${layer}`, `w${layer}`],
      [`c${layer}`],
      { pads: [1, 1, 1, 1] },
    ])
    nodes.push(['Relu', [`c${layer}`], [`h${layer + 1}`]])
  }
  nodes.push(['GlobalAveragePool', [`h${layers}`], ['pooled']])
  nodes.push(['Flatten', ['pooled'], ['features']], ['MatMul', ['features', 'head'], ['y']])
  return {
    inputs: [['x', 'float32', ['N', 3, 32, 32]]],
    outputs: [['y', 'float32', ['N', 10]]],
    nodes,
    weights,
  }
}

export const tiny: BenchModel = {
  name: 'tiny',
  description: 'Tiny (4x3 MatMul)',
  rowDims: [4],
  encode: () => encodeModel(perceptron([4, 3])),
}

export const convolutional: BenchModel = {
  name: 'convolutional',
  description: 'Compute-bound (8 convolutions, 0.53 GFLOP a row)',
  rowDims: [3, 32, 32],
  encode: () => encodeModel(convolutionalNet(8, 64)),
}

export const deep: BenchModel = {
  ...convolutional,
  name: 'deep',
  description: 'Compute-bound (64 convolutions, 4.8 GFLOP a row)',
  encode: () => encodeModel(convolutionalNet(64, 64)),
}

export const dense: BenchModel = {
  name: 'dense',
  description: 'In between (MLP, 0.03 GFLOP a row)',
  rowDims: [64],
  encode: () => encodeModel(perceptron([64, 2048, 2048, 2048, 2048, 2048, 10])),
}

/** Light enough to share a host. */
export const medium: BenchModel = {
  ...dense,
  name: 'medium',
  description: 'MLP of 16 MB',
  encode: () => encodeModel(perceptron([64, 1984, 1984, 10])),
}

export const large: BenchModel = {
  ...dense,
  name: 'large',
  description: 'MLP of 100 MB',
  encode: () => encodeModel(perceptron([64, ...Array<number>(7).fill(2036), 10])),
}

/** Like the tiny model, but with an output that fits its own input, for chains. */
export function encodeSquare(): Uint8Array {
  return encodeModel(perceptron([4, 4]))
}

/** One row as nested lists, with four decimals, as a client would send it. */
export function sampleRow({ rowDims }: BenchModel): { values: number[]; nested: unknown } {
  const count = rowDims.reduce((product, size) => product * size)
  const values = Array.from(noise(count, 99), (value) => Number(value.toFixed(4)))
  const nest = (items: unknown[], size: number): unknown[] =>
    Array.from({ length: items.length / size }, (_, i) => items.slice(i * size, (i + 1) * size))
  return { values, nested: rowDims.reduceRight(nest, values) }
}

export function loopRow(model: BenchModel): LoopRow {
  return { x: { type: 'float32', values: sampleRow(model).values, dims: model.rowDims } }
}
