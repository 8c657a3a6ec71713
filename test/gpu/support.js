import { encodeModel, floats } from '../../dist/scripts/onnx-graph.js'
import { modelFolder } from '../support/files.js'

/** Repeatable values between -1 and 1. */
const wave = (length, phase) => Array.from({ length }, (_, at) => Math.sin(at * at * 0.37 + phase))

/** A dense float32 network from x to y, both of shape [N, width]. */
export function denseNetwork(width, layers) {
  const nodes = []
  const weights = {}
  for (let layer = 0; layer < layers; layer++) {
    const scaled = wave(width * width, layer).map((value) => value * Math.sqrt(2 / width))
    weights[`w${layer}`] = floats([width, width], scaled)
    nodes.push(
      ['MatMul', [layer === 0 ? 'x' : `h${layer - 1}`, `w${layer}`], [`sum${layer}`]],
      ['Tanh', [`sum${layer}`], [layer === layers - 1 ? 'y' : `h${layer}`]],
    )
  }
  const onnx = encodeModel({
    inputs: [['x', 'float32', ['N', width]]],
    outputs: [['y', 'float32', ['N', width]]],
    nodes,
    weights,
  })
  return {
    /** The files of a model folder whose `model-config.yaml` holds `settings`. */
    files: (name, settings) => modelFolder(name, { onnx, yaml: JSON.stringify(settings) }),
    /** A request of one row, different for each `seed`. */
    request: (seed) => ({ inputs: { x: [wave(width, seed + 0.5)] } }),
  }
}

/** The largest difference between the outputs of two lists of replies. NaN if a value is missing. */
export function largestDifference(replies, references) {
  const values = (list) => list.flatMap(({ body }) => body.outputs?.y.flat() ?? [Number.NaN])
  const actual = values(replies)
  return Math.max(...values(references).map((value, at) => Math.abs(value - actual[at])))
}
