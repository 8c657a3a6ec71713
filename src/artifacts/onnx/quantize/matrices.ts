// Matrix products and embedding tables in int8. Each row of a product's input is scaled by itself as
// the model runs, so no value is clipped, and no row depends on the rest of its batch.
import type { Node } from '../encode.js'
import {
  type EditedNode,
  type FloatWeight,
  floatOf,
  intsOf,
  type ModelRewrite,
  newNode,
  type Pass,
  type Scope,
} from './rewrite.js'
import { largest, type Statistics } from './statistics.js'

interface Product {
  readonly node: EditedNode
  readonly weight: FloatWeight
  /** The weight is [outputs, inputs]. */
  readonly isTransposed: boolean
  readonly inputs: number
  readonly outputs: number
}

/** A narrower layer, such as a classifier's last, takes no time, and its errors would go straight out. */
const minOutputs = 16
/** Tables of positions are smaller. */
const minTableRows = 4096
/** GELU is never below -0.17, so its outputs need few of the 256 steps on that side. */
const gelu = { operator: /Gelu$/, zero: 16, min: -0.17 }

export function findProducts({ nodes, weight: weightOf }: Scope): Product[] {
  const transposes = nodes.filter(
    (it) => it.operator === 'Transpose' && intsOf(it, 'perm')[0] !== 0,
  )
  return nodes.flatMap((node) => {
    const isPlainGemm =
      node.operator === 'Gemm' &&
      !intsOf(node, 'transA')[0] &&
      ['alpha', 'beta'].every((name) => (floatOf(node, name) ?? 1) === 1)
    if (node.operator !== 'MatMul' && !isPlainGemm) return []
    // A language model's last layer is often its embedding table, transposed.
    const transpose = transposes.find((it) => it.outputs[0] === node.inputs[1])
    const weight = weightOf(transpose?.inputs[0] ?? node.inputs[1])
    if (weight?.dims.length !== 2) return []
    const isTransposed = Boolean(intsOf(node, 'transB')[0]) !== (transpose !== undefined)
    const [inputs = 0, outputs = 0] = isTransposed ? weight.dims.toReversed() : weight.dims
    return outputs < minOutputs ? [] : { node, weight, isTransposed, inputs, outputs }
  })
}

/** Calls `visit` with each of the weight's values. */
function forEachWeight(
  { isTransposed, inputs, outputs }: Product,
  values: Float32Array,
  visit: (value: number, input: number, output: number) => void,
): void {
  const [rows, columns] = isTransposed ? [outputs, inputs] : [inputs, outputs]
  for (let row = 0, at = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++, at++) {
      if (isTransposed) visit(values[at] as number, column, row)
      else visit(values[at] as number, row, column)
    }
  }
}

/**
 * A few channels of a transformer's activations are far larger than the rest, and would take all the
 * precision. Each is divided by a factor that its weights are multiplied by, as in SmoothQuant.
 */
function smoothingFor(peaks: Float32Array, readers: readonly Product[]): Float32Array {
  const weights = new Float32Array(peaks.length)
  for (const product of readers) {
    forEachWeight(product, product.weight.read(), (value, input) => {
      if (Math.abs(value) > (weights[input] as number)) weights[input] = Math.abs(value)
    })
  }
  // A channel that the samples left quiet may not stay so.
  const [quiet, slight] = [peaks.toSorted()[peaks.length >> 1] || 1, largest(weights) / 100 || 1]
  return peaks.map(
    (peak, at) => Math.max(peak, quiet) ** 0.7 / Math.max(weights[at] ?? 0, slight) ** 0.3,
  )
}

/** The names of the int8 matrix, as [inputs, outputs], and of each output's scale. */
function addMatrix(model: ModelRewrite, product: Product, factors: Float32Array): [string, string] {
  const { weight, inputs, outputs } = product
  const scales = new Float32Array(outputs).fill(1e-20)
  forEachWeight(product, weight.read(), (value, input, output) => {
    const scale = Math.abs(value * (factors[input] as number)) / 127
    if (scale > (scales[output] as number)) scales[output] = scale
  })
  const matrix = model.add('int8', [inputs, outputs], () => {
    const steps = new Int8Array(inputs * outputs)
    forEachWeight(product, weight.read(), (value, input, output) => {
      const scaled = (value * (factors[input] as number)) / (scales[output] as number)
      steps[input * outputs + output] = Math.round(scaled)
    })
    return steps
  })
  return [matrix, model.add('float32', [outputs], () => scales)]
}

/** The names of the int8 table, and of each row's scale. */
function addTable(model: ModelRewrite, { dims, read }: FloatWeight): [string, string] {
  const [rows = 0, width = 0] = dims
  const rowOf = (values: Float32Array, row: number) =>
    values.subarray(row * width, (row + 1) * width)
  const scalesOf = (values: Float32Array): Float32Array =>
    Float32Array.from({ length: rows }, (_, row) => largest(rowOf(values, row)) / 127 || 1)
  const scales = scalesOf(read())
  const table = model.add('int8', dims, () => {
    const [values, steps] = [read(), new Int8Array(rows * width)]
    for (let at = 0; at < steps.length; at++)
      steps[at] = Math.round((values[at] as number) / (scales[Math.floor(at / width)] as number))
    return steps
  })
  return [table, model.add('float32', [rows, 1], () => scales)]
}

export function quantizeMatrices(model: ModelRewrite, statistics: Statistics): Pass {
  const float = (value: number) => model.add('float32', [], () => Float32Array.of(value))
  const lastAxis = model.add('int64', [1], () => BigInt64Array.of(-1n))
  // The branches of a merged decoder share their weights.
  const shared = new Map<FloatWeight, Map<string, [string, string]>>()
  const once = (
    weight: FloatWeight,
    form: string,
    add: () => [string, string],
  ): [string, string] => {
    const forms = shared.get(weight) ?? new Map<string, [string, string]>()
    const names = forms.get(form) ?? add()
    shared.set(weight, forms.set(form, names))
    return names
  }
  let count = 0

  return (scope) => {
    const products = findProducts(scope)
    const nodes: EditedNode[] = []
    const op = (
      operator: string,
      inputs: string[],
      attributes?: Node[3],
      output?: string,
    ): string => {
      const name = output ?? `int8.rows.${count++}`
      nodes.push(newNode([operator, inputs, [name], attributes]))
      return name
    }

    function quantizeRows(input: string) {
      const maker = scope.nodes.find((it) => it.outputs[0] === input)
      const isGelu = gelu.operator.test(maker?.operator ?? '')
      const peaks = scope.isMain && !isGelu ? statistics.get(input)?.peak : undefined
      const readers = products.filter((it) => it.node.inputs[0] === input)
      const factors =
        peaks && peaks.length === readers[0]?.inputs ? smoothingFor(peaks, readers) : undefined
      const inverse =
        factors && model.add('float32', [factors.length], () => factors.map((it) => 1 / it))
      const x = inverse ? op('Mul', [input, inverse]) : input
      const zero = isGelu ? gelu.zero : 128
      const magnitudes = isGelu ? x : op('Abs', [x])
      const max =
        model.opset < 18
          ? op('ReduceMax', [magnitudes], { axes: [-1] })
          : op('ReduceMax', [magnitudes, lastAxis])
      const range = op('Max', [max, float(isGelu ? (-gelu.min * (255 - zero)) / zero : 1e-20)])
      const [step, zeroPoint] = [
        float(1 / (255 - zero)),
        model.add('uint8', [], () => Uint8Array.of(zero)),
      ]
      const steps = op('QuantizeLinear', [
        op('Mul', [x, op('Reciprocal', [range])]),
        step,
        zeroPoint,
      ])
      return { steps, step, zeroPoint, range, factors }
    }

    const quantized = new Map<string, ReturnType<typeof quantizeRows>>()
    for (const node of scope.nodes) {
      const [[input = '', second = '', bias], [output = '']] = [node.inputs, node.outputs]
      const product = products.find((it) => it.node === node)
      const table = node.operator === 'Gather' && !intsOf(node, 'axis')[0] && scope.weight(input)
      if (product !== undefined) {
        const rows = quantized.get(input) ?? quantizeRows(input)
        quantized.set(input, rows)
        const { steps, step, zeroPoint, range, factors } = rows
        const [matrix, scales] = once(
          product.weight,
          `${product.isTransposed} ${factors && input}`,
          () => addMatrix(model, product, factors ?? new Float32Array(product.inputs).fill(1)),
        )
        const raw = op('com.microsoft.MatMulIntegerToFloat', [
          steps,
          matrix,
          step,
          scales,
          zeroPoint,
        ])
        if (bias) op('Add', [op('Mul', [raw, range]), bias], {}, output)
        else op('Mul', [raw, range], {}, output)
      } else if (table && table.dims.length === 2 && (table.dims[0] ?? 0) >= minTableRows) {
        const [steps, scales] = once(table, 'table', () => addTable(model, table))
        const rows = op('Cast', [op('Gather', [steps, second])], { to: 1 })
        op('Mul', [rows, op('Gather', [scales, second])], {}, output)
      } else nodes.push(node)
    }
    return nodes
  }
}
