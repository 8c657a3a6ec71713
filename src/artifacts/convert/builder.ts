// Collects a graph's nodes, and streams its weights from a checkpoint into its data file.
import { writeFileSync } from 'node:fs'
import { elementCount } from '../../base/core/tensor.js'
import type { StoredTensor } from '../../base/formats/safetensors.js'
import { DataFile, type WriteAt } from '../onnx/data-file.js'
import {
  encodeModel,
  floats,
  integers,
  type Node,
  type Value,
  type Weight,
} from '../onnx/encode.js'
import type { Checkpoint, Shape } from './checkpoint.js'

/** How many values are in memory at a time. */
const pieceLength = 2 ** 22

/** Tensors go by their names. An input that is left out is ''. */
export class GraphBuilder {
  readonly data: DataFile
  readonly #inputs: Value[] = []
  readonly #outputs: Value[] = []
  readonly #nodes: [...Node][] = []
  readonly #weights: Record<string, Weight> = {}

  constructor(
    private readonly path: string,
    readonly checkpoint: Checkpoint,
  ) {
    this.data = new DataFile(`${path}.data`)
  }

  input(...value: Required<Value>): string {
    this.#inputs.push(value)
    return value[0]
  }

  /** Renames `tensor`, so later nodes must use the name that this returns. */
  output(name: string, tensor: string, shape: NonNullable<Value[2]>): string {
    const renamed = (names: readonly string[]) => names.map((it) => (it === tensor ? name : it))
    for (const node of this.#nodes) [node[1], node[2]] = [renamed(node[1]), renamed(node[2])]
    this.#outputs.push([name, 'float32', shape])
    return name
  }

  op(operator: string, inputs: readonly string[], attributes?: Node[3]): string {
    return this.ops(1, operator, inputs, attributes)[0] as string
  }

  /** A node with several outputs. */
  ops(count: number, operator: string, inputs: readonly string[], attributes?: Node[3]): string[] {
    const name = `${operator.replace(/.*\./, '')}_${this.#nodes.length}`
    const outputs = Array.from({ length: count }, (_, at) => (at === 0 ? name : `${name}_${at}`))
    this.#nodes.push([operator, inputs, outputs, attributes])
    return outputs
  }

  /** A scalar for a number, and a vector for a list. */
  int(value: number | readonly number[]): string {
    const dims = typeof value === 'number' ? [] : [value.length]
    return this.#add(`int ${JSON.stringify(value)}`, integers(dims, [value].flat()))
  }

  float(value: number): string {
    return this.#add(`float ${value}`, floats([], [value]))
  }

  /** The checkpoint's tensor, as it is. */
  weight(name: string, shape: Shape): string {
    const tensor = this.checkpoint.get(name, shape)
    return this.streamed(name, tensor.dims, tensor.read)
  }

  /** A linear layer's [outputs, inputs] matrix, transposed for MatMul. */
  matrix(name: string, shape: Shape): string {
    const tensor = this.checkpoint.get(name, shape)
    const dims = tensor.dims.toReversed()
    return this.#external(`${name}.T`, dims, (write) => writeTransposed(tensor, write))
  }

  /** A small tensor that is worked out from others. */
  computed(name: string, dims: readonly number[], compute: () => Float32Array): string {
    return this.#external(name, dims, (write) => write(compute(), 0))
  }

  streamed(
    name: string,
    dims: readonly number[],
    read: (start: number, count: number) => Float32Array,
  ): string {
    const length = elementCount(dims)
    return this.#external(name, dims, (write) => {
      for (let start = 0; start < length; start += pieceLength)
        write(read(start, Math.min(pieceLength, length - start)), start * 4)
    })
  }

  write(onWritten: (bytes: number) => void): void {
    this.data.write(onWritten)
    const [inputs, outputs, nodes] = [this.#inputs, this.#outputs, this.#nodes]
    const graph = encodeModel({ inputs, outputs, nodes, weights: this.#weights, opset: 20 })
    writeFileSync(this.path, graph, { flush: true })
  }

  #external(name: string, dims: readonly number[], fill: (write: WriteAt) => void): string {
    if (name in this.#weights) return name
    const place = this.data.reserve(elementCount(dims) * 4, fill)
    return this.#add(name, { type: 'float32', dims, ...place })
  }

  #add(name: string, weight: Weight): string {
    this.#weights[name] = weight
    return name
  }
}

function writeTransposed({ dims: [rows = 0, columns = 0], read }: StoredTensor, write: WriteAt) {
  const rowsAtOnce = Math.max(1, Math.floor(pieceLength / columns))
  for (let first = 0; first < rows; first += rowsAtOnce) {
    const count = Math.min(rowsAtOnce, rows - first)
    const piece = transposed(read(first * columns, count * columns), count, columns)
    if (count === rows) return write(piece, 0)
    for (let column = 0; column < columns; column++)
      write(piece.subarray(column * count, (column + 1) * count), (column * rows + first) * 4)
  }
}

function transposed(values: Float32Array, rows: number, columns: number): Float32Array {
  const result = new Float32Array(values.length)
  // In bands, so that both sides stay in the processor's cache.
  for (let band = 0; band < rows; band += 16) {
    const end = Math.min(rows, band + 16)
    for (let column = 0; column < columns; column++) {
      for (let row = band; row < end; row++)
        result[column * rows + row] = values[row * columns + column] as number
    }
  }
  return result
}
