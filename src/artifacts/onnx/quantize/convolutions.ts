// Convolutions in int8. Their activations stay in 8 bits from layer to layer, with fixed scales that
// come from the samples.
import { isDeepStrictEqual } from 'node:util'
import type { Node } from '../encode.js'
import { type EditedNode, intsOf, type ModelRewrite, newNode, type Scope } from './rewrite.js'
import { type ChannelStatistics, largest, type Statistics } from './statistics.js'

interface Quantized {
  /** The tensor, its scale and its zero point, in the order in which operators take them. */
  readonly names: readonly [string, string, string]
  readonly scale: number
}

/** Scaling a channel of their inputs scales that channel of their output. */
const channelWise = ['Relu', 'MaxPool', 'Add', 'Identity']

/** Which nodes of a graph work on 8 bits, and which of its tensors must be measured for that. */
export class ConvolutionPlan {
  readonly convolutions: ReadonlySet<EditedNode>
  /** Each with the tensor that it gives, which is its Relu's if that is all that reads it. */
  readonly results = new Map<EditedNode, string>()
  readonly #readers = new Map<string, EditedNode[]>()

  constructor(
    readonly scope: Scope,
    opset: number,
  ) {
    for (const node of scope.nodes)
      for (const name of node.inputs) this.#readers.set(name, [...this.readersOf(name), node])
    // The first has the fewest channels to average its rounding over, and gains no speed.
    this.convolutions = new Set(scope.nodes.filter((it) => isQuantizable(it, scope)).slice(1))
    const quantized = new Set<string>()
    for (const node of scope.nodes) {
      const { operator, inputs, outputs } = node
      const [output = ''] = outputs
      const isPool = operator === 'MaxPool' && opset >= 12 && outputs.length === 1
      const follows = (isPool || operator === 'Add') && inputs.every((it) => quantized.has(it))
      if (!follows && !this.convolutions.has(node)) continue
      const [next, other] = this.readersOf(output)
      // A range that starts at 0 does what a Relu does.
      const hasRelu =
        !isPool && next?.operator === 'Relu' && !other && !scope.outputs.includes(output)
      const result = (hasRelu && next.outputs[0]) || output
      this.results.set(node, result)
      quantized.add(result)
    }
  }

  get measured(): string[] {
    const inputs = [...this.convolutions].map((it) => it.inputs[0] ?? '')
    return [...new Set([...inputs, ...this.results.values()])]
  }

  /** The other term, if all that reads this tensor is a sum that goes into a Relu. */
  partnerOf(name: string): string | undefined {
    const [add, other] = this.readersOf(name)
    if (add?.operator !== 'Add' || other || this.scope.outputs.includes(name)) return undefined
    const hasRelu = (this.results.get(add) ?? add.outputs[0]) !== add.outputs[0]
    return hasRelu ? add.inputs.find((it) => it !== name) : undefined
  }

  readersOf(name: string): EditedNode[] {
    return this.#readers.get(name) ?? []
  }
}

function isQuantizable(node: EditedNode, { weight }: Scope): boolean {
  const [, kernel, bias] = node.inputs
  const dims = node.operator === 'Conv' ? weight(kernel)?.dims : undefined
  if (dims?.length !== 4 || (bias && !weight(bias))) return false
  // One that cuts an image into patches is a small part of a transformer.
  return dims[2] === 1 || !isDeepStrictEqual(intsOf(node, 'strides'), dims.slice(2))
}

/**
 * A tensor has one scale, which its small channels make little use of. Where only convolutions write
 * and read it, their weights can even the channels out. Gives what each tensor's channels are divided by.
 */
function equalize(plan: ConvolutionPlan, statistics: Statistics): Map<string, Float32Array> {
  const { scope, convolutions } = plan
  const makers = new Map(scope.nodes.flatMap((it) => it.outputs.map((name) => [name, it] as const)))
  const factors = new Map<string, Float32Array>()
  for (const start of plan.results.values()) {
    if (factors.has(start)) continue
    const linked = new Set([start])
    let isClosed = true
    for (const name of linked) {
      for (const node of [makers.get(name), ...plan.readersOf(name)]) {
        if (node && channelWise.includes(node.operator))
          for (const it of [...node.inputs, ...node.outputs]) linked.add(it)
        else if (!node || !convolutions.has(node)) isClosed = false
      }
    }
    const measured = [...linked].flatMap((name) => statistics.get(name) ?? [])
    const isAlike = measured.every((it) => it.min.length === measured[0]?.min.length)
    if (!isClosed || !isAlike || scope.outputs.some((name) => linked.has(name))) continue
    const evened = evenOut([...linked], plan, statistics)
    for (const name of linked) factors.set(name, evened)
  }
  return factors
}

function evenOut(
  names: readonly string[],
  plan: ConvolutionPlan,
  statistics: Statistics,
): Float32Array {
  let shares: Float32Array | undefined
  for (const name of names) {
    const seen = statistics.get(name)
    if (seen === undefined) continue
    const peaks = plan.partnerOf(name) ? seen.max : seen.peak
    // The few values of a small map say little of a channel's peak, and to guess too low is to clip it.
    const [top, least] = [
      largest(peaks) || 1,
      Math.min(1, Math.max(0.02, 7 / Math.sqrt(seen.area))),
    ]
    shares = peaks.map((peak, at) => Math.max(shares?.[at] ?? least, peak / top))
  }
  // Short of even, since the weights that read the tensor lose what it gains.
  return (shares as Float32Array).map((share) => share ** 0.75)
}

export function quantizeConvolutions(
  model: ModelRewrite,
  plan: ConvolutionPlan,
  statistics: Statistics,
): EditedNode[] {
  const { scope } = plan
  const factors = equalize(plan, statistics)
  const factorOf = (name: string, channel: number): number => factors.get(name)?.[channel] ?? 1
  const nodes: EditedNode[] = []
  const add = (node: Node, like?: EditedNode) => nodes.push(newNode(node, like))
  const tensors = new Map<string, Quantized>()

  function reachOf(name: string, side: 'min' | 'max'): number {
    const ends = (statistics.get(name) as ChannelStatistics)[side]
    return largest(ends.map((end, channel) => end / factorOf(name, channel)))
  }

  function rangeOf(name: string): Quantized {
    // Past what its partner can make up for, every value ends as 0.
    const partner = plan.partnerOf(name)
    const below = Math.min(reachOf(name, 'min'), partner ? reachOf(partner, 'max') : Infinity)
    const above = reachOf(name, 'max')
    const scale = Math.fround((below + above) / 255 || 1)
    const step = model.add('float32', [], () => Float32Array.of(scale))
    const zero = model.add('uint8', [], () => Uint8Array.of(Math.round(below / scale)))
    return { names: [`${name}.uint8`, step, zero], scale }
  }

  function quantized(name: string): Quantized {
    let tensor = tensors.get(name)
    if (tensor === undefined) {
      // It comes from a node in float32, so only a product can even it out.
      const evened = evenOut([name], plan, statistics)
      factors.set(name, evened)
      const inverse = model.add('float32', [evened.length, 1, 1], () => evened.map((it) => 1 / it))
      tensor = rangeOf(name)
      const [steps, ...range] = tensor.names
      add(['Mul', [name, inverse], [`${name}.even`]])
      add(['QuantizeLinear', [`${name}.even`, ...range], [steps]])
      tensors.set(name, tensor)
    }
    return tensor
  }

  /** The names of the kernel, its scales, their zero point and the bias. */
  function addWeights(node: EditedNode, result: string, inputScale: number): string[] {
    const [input = '', kernelName, biasName] = node.inputs
    const { dims, read } = scope.weight(kernelName) as NonNullable<ReturnType<Scope['weight']>>
    const [outputs = 0, inputs = 0, height = 0, width = 0] = dims
    const [values, taps, groups] = [read(), height * width, intsOf(node, 'group')[0] ?? 1]
    const biases = scope.weight(biasName)?.read()
    const { mean } = statistics.get(input) as ChannelStatistics
    const [steps, scales] = [new Int8Array(values.length), new Float32Array(outputs)]
    const biasSteps = new Int32Array(outputs)
    for (let output = 0; output < outputs; output++) {
      const first = Math.floor((output * groups) / outputs) * inputs
      const start = output * inputs * taps
      const filter = values.subarray(start, start + inputs * taps)
      for (let at = 0; at < filter.length; at++) {
        const factor = factorOf(input, first + Math.floor(at / taps)) / factorOf(result, output)
        filter[at] = (filter[at] as number) * factor
      }
      let bias = (biases?.[output] ?? 0) / factorOf(result, output)
      // The bias must fit in 32 bits, even beside a filter of zeros.
      const scale = Math.max(largest(filter) / 127, Math.abs(bias) / inputScale / 2 ** 24, 1e-20)
      for (let channel = 0; channel < inputs; channel++) {
        // Neighbouring pixels are alike, so a tap makes up for the rounding of the one before it.
        let error = 0
        for (let at = channel * taps; at < (channel + 1) * taps; at++) {
          const wanted = (filter[at] as number) / scale - error
          const step = Math.max(-127, Math.min(127, Math.round(wanted)))
          steps[start + at] = step
          error = step - wanted
        }
        // The bias takes back what is left, for the channel's mean.
        bias -= (error * scale * (mean[first + channel] ?? 0)) / factorOf(input, first + channel)
      }
      scales[output] = scale
      biasSteps[output] = Math.round(bias / (scale * inputScale))
    }
    return [
      model.add('int8', dims, () => steps),
      model.add('float32', [outputs], () => scales),
      model.add('int8', [], () => Int8Array.of(0)),
      model.add('int32', [outputs], () => biasSteps),
    ]
  }

  for (const node of scope.nodes) {
    const result = plan.results.get(node)
    if (result === undefined) {
      if (!tensors.has(node.outputs[0] ?? '')) nodes.push(node)
      continue
    }
    const x = quantized(node.inputs[0] ?? '')
    const [input, ...inputRange] = x.names
    const y: Quantized =
      node.operator === 'MaxPool'
        ? { ...x, names: [`${result}.uint8`, ...inputRange] }
        : rangeOf(result)
    const [output, ...range] = y.names
    if (node.operator === 'MaxPool') add(['MaxPool', [input], [output]], node)
    else if (node.operator === 'Add') {
      const other = quantized(node.inputs[1] ?? '').names
      add(['com.microsoft.QLinearAdd', [...x.names, ...other, ...range], [output]])
    } else {
      const weights = addWeights(node, result, x.scale)
      add(['QLinearConv', [...x.names, ...weights.toSpliced(3, 0, ...range)], [output]], node)
    }
    // For any node that needs floats.
    add(['DequantizeLinear', y.names, [result]])
    tensors.set(result, y)
  }
  return nodes
}
