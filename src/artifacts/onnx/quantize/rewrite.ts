// Writes a copy of a model in which some nodes are replaced, with its weights in a new data file.
import { closeSync, openSync, readFileSync, readSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { elementCount } from '../../../base/core/tensor.js'
import { DataFile } from '../data-file.js'
import { encodeNode, encodeWeight, type Node, type Weight } from '../encode.js'
import { elementTypes } from '../graph.js'
import {
  attribute,
  bytesField,
  type Field,
  fieldsOf,
  graph,
  graphFieldsOf,
  model,
  nameOf,
  node,
  numberField,
  numbersIn,
  tensor,
  textsIn,
  within,
} from '../graph-edit.js'

export interface FloatWeight {
  readonly dims: readonly number[]
  /** A new copy. */
  read(): Float32Array
}

export interface EditedNode {
  /** With its domain before it, unless that is ONNX's own. */
  readonly operator: string
  readonly inputs: readonly string[]
  readonly outputs: readonly string[]
  readonly bytes: Buffer
}

/** A graph or a subgraph, as a pass sees it. */
export interface Scope {
  readonly nodes: readonly EditedNode[]
  /** With the tensors that its subgraphs read. */
  readonly outputs: readonly string[]
  /** The main graph's tensors can be measured. */
  readonly isMain: boolean
  /** Undefined unless it is a constant in float32. */
  weight(name: string | undefined): FloatWeight | undefined
}

/** Gives the nodes that take the place of a graph's own. Those that nothing needs are dropped. */
export type Pass = (scope: Scope) => readonly EditedNode[]

/** A smaller tensor stays in the graph, where shape inference can read it. */
const minExternalBytes = 1024

function parseNode(bytes: Buffer): EditedNode {
  const [domain = ''] = textsIn(bytes, node.domain)
  const prefix = ['', 'ai.onnx'].includes(domain) ? '' : `${domain}.`
  const [inputs, outputs] = [textsIn(bytes, node.input), textsIn(bytes, node.output)]
  return { operator: prefix + textsIn(bytes, node.operator)[0], inputs, outputs, bytes }
}

/** With `like`, it has that node's attributes too. */
export function newNode(description: Node, like?: EditedNode): EditedNode {
  const attributes = like ? ofNumber(fieldsOf(like.bytes), node.attribute) : []
  return parseNode(Buffer.concat([encodeNode(description), ...attributes.map((it) => it.whole)]))
}

function attributeOf({ bytes }: EditedNode, name: string): Buffer | undefined {
  return ofNumber(fieldsOf(bytes), node.attribute).find((it) => nameOf(it) === name)?.bytes
}

/** An attribute's integer, or its list of them. */
export function intsOf(of: EditedNode, name: string): number[] {
  const bytes = attributeOf(of, name) ?? Buffer.alloc(0)
  return [attribute.integer, attribute.integers].flatMap((number) => numbersIn(bytes, number))
}

export function floatOf(of: EditedNode, name: string): number | undefined {
  return within(attributeOf(of, name), attribute.float)?.readFloatLE()
}

function ofNumber(fields: readonly Field[], number: number): Field[] {
  return fields.filter((it) => it.number === number)
}

/** The names that a node's subgraphs read. */
function readInside({ bytes }: EditedNode): string[] {
  return ofNumber(fieldsOf(bytes), node.attribute)
    .flatMap((it) => ofNumber(fieldsOf(it.bytes), attribute.graph))
    .flatMap((it) => ofNumber(fieldsOf(it.bytes), graph.node))
    .map((it) => parseNode(it.bytes))
    .flatMap((it) => [...it.inputs, ...readInside(it)])
}

export class ModelRewrite {
  readonly opset: number
  readonly #bytes: Buffer
  readonly #data: DataFile
  readonly #added = new Map<string, () => Uint8Array>()

  constructor(
    private readonly source: string,
    private readonly output: string,
  ) {
    this.#bytes = readFileSync(source)
    this.#data = new DataFile(`${output}.data`)
    const standard = this.#imports.find((it) => ['', 'ai.onnx'].includes(nameOf(it)))
    this.opset = numbersIn(standard?.bytes ?? Buffer.alloc(0), 2)[0] ?? 0
  }

  get #imports(): Field[] {
    return ofNumber(fieldsOf(this.#bytes), model.opsetImport)
  }

  get main(): Scope {
    return this.#scopeOf(graphFieldsOf(this.#bytes), undefined)
  }

  /** The model as it is, but that it gives these tensors too. */
  withOutputs(names: readonly string[]): Buffer {
    const own = ofNumber(graphFieldsOf(this.#bytes), graph.output).map(nameOf)
    const added = names.filter((name) => !own.includes(name))
    const outputs = added.map((name) => bytesField(graph.output, bytesField(1, name)))
    return Buffer.concat([this.#bytes, bytesField(model.graph, ...outputs)])
  }

  /** Adds a weight to the main graph, and gives its name. `compute` is called when it is written. */
  add(type: Weight['type'], dims: readonly number[], compute: () => ArrayBufferView): string {
    const name = `int8.${this.#added.size}`
    const bytes = elementCount(dims) * (Number(/\d+/.exec(type)?.[0]) / 8)
    const place = () =>
      bytes < minExternalBytes
        ? { data: compute() }
        : this.#data.reserve(bytes, (write) => write(compute(), 0))
    this.#added.set(name, () => encodeWeight(name, { type, dims, ...place() }))
    return name
  }

  isAdded(name: string): boolean {
    return this.#added.has(name)
  }

  write(pass: Pass, metadata: readonly [string, string], report: (share: number) => void): void {
    const fields = fieldsOf(this.#bytes)
    const used = new Set<string>()
    const parts = this.#rewrite(graphFieldsOf(this.#bytes), undefined, pass, used)
    for (const [name, encode] of this.#added)
      if (used.has(name)) parts.push(bytesField(graph.initializer, Buffer.from(encode())))
    const hasContrib = this.#imports.some((it) => nameOf(it) === 'com.microsoft')
    const contrib = [bytesField(1, 'com.microsoft'), numberField(2, 1)]
    const [version = 0] = numbersIn(this.#bytes, model.version)
    const whole = Buffer.concat([
      ...fields.flatMap((it) => (it.number === model.graph ? [] : it.whole)),
      // Before version 4, every weight had to be an input too.
      numberField(model.version, Math.max(4, version)),
      ...(hasContrib ? [] : [bytesField(model.opsetImport, ...contrib)]),
      bytesField(model.metadata, bytesField(1, metadata[0]), bytesField(2, metadata[1])),
      bytesField(model.graph, ...parts),
    ])
    let written = 0
    this.#data.write((bytes) => {
      written += bytes
      report(written / this.#data.bytes)
    })
    writeFileSync(this.output, whole, { flush: true })
  }

  /** Gives the graph's new fields, and adds the names that it reads to `used`. */
  #rewrite(fields: Field[], outer: Scope | undefined, pass: Pass, used: Set<string>): Buffer[] {
    const scope = this.#scopeOf(fields, outer)
    for (const output of ofNumber(fields, graph.output)) used.add(nameOf(output))
    const nodes: Buffer[] = []
    const inner = (bytes: Buffer): Buffer[] =>
      fieldsOf(bytes).map(({ number, whole, bytes }) => {
        if (number === attribute.tensor) return bytesField(number, this.#moved(bytes))
        if (number !== attribute.graph) return whole
        return bytesField(number, ...this.#rewrite(fieldsOf(bytes), scope, pass, used))
      })
    for (const { inputs, outputs, bytes } of pass(scope).toReversed()) {
      if (!outputs.some((name) => name !== '' && used.has(name))) continue
      for (const name of inputs) used.add(name)
      const parts = fieldsOf(bytes).map((it) =>
        it.number === node.attribute ? bytesField(it.number, ...inner(it.bytes)) : it.whole,
      )
      nodes.unshift(bytesField(graph.node, ...parts))
    }
    const weightNames = ofNumber(fields, graph.initializer).map(nameOfTensor)
    const kept = fields.flatMap((it) => {
      if (it.number === graph.initializer)
        return used.has(nameOfTensor(it)) ? bytesField(it.number, this.#moved(it.bytes)) : []
      const isDropped =
        it.number === graph.input && weightNames.includes(nameOf(it)) && !used.has(nameOf(it))
      return isDropped || it.number === graph.node ? [] : it.whole
    })
    return [...nodes, ...kept]
  }

  #scopeOf(fields: Field[], outer: Scope | undefined): Scope {
    const nodes = ofNumber(fields, graph.node).map((it) => parseNode(it.bytes))
    const weights = new Map<string | undefined, FloatWeight | undefined>(
      ofNumber(fields, graph.initializer).map((it) => [nameOfTensor(it), this.#floats(it.bytes)]),
    )
    const weight: Scope['weight'] = (name) => weights.get(name) ?? outer?.weight(name)
    for (const it of nodes) {
      const value = it.operator === 'Constant' && within(attributeOf(it, 'value'), attribute.tensor)
      if (value) weights.set(it.outputs[0], this.#floats(value))
      // PyTorch's exports share equal weights this way.
      if (it.operator === 'Identity') weights.set(it.outputs[0], weight(it.inputs[0]))
    }
    const outputs = [...ofNumber(fields, graph.output).map(nameOf), ...nodes.flatMap(readInside)]
    return { nodes, outputs, isMain: !outer, weight }
  }

  #floats(bytes: Buffer): FloatWeight | undefined {
    if (numbersIn(bytes, tensor.type)[0] !== elementTypes.float32) return undefined
    const dims = numbersIn(bytes, tensor.dims)
    const read = (): Float32Array => {
      const values = new Float32Array(elementCount(dims))
      const held = fieldsOf(bytes).filter((it) =>
        [tensor.rawData, tensor.floats].includes(it.number),
      )
      const raw = this.#external(bytes, values.byteLength)?.read()
      ;(raw ?? Buffer.concat(held.map((it) => it.bytes))).copy(new Uint8Array(values.buffer))
      return values
    }
    return { dims, read }
  }

  /** Undefined for a tensor that the graph holds. */
  #external(bytes: Buffer, size?: number): { length: number; read(): Buffer } | undefined {
    if (numbersIn(bytes, tensor.location)[0] !== 1) return undefined
    const entries = ofNumber(fieldsOf(bytes), tensor.externalData)
    const place = Object.fromEntries(entries.map((it) => [nameOf(it), textsIn(it.bytes, 2)[0]]))
    const path = join(dirname(this.source), place.location ?? '')
    const offset = Number(place.offset ?? 0)
    const length = size ?? Number(place.length ?? readFileSync(path).length - offset)
    const read = (): Buffer => {
      const [file, data] = [openSync(path, 'r'), Buffer.allocUnsafeSlow(length)]
      try {
        // One call reads less than 2 GB.
        for (let at = 0; at < length; ) {
          const count = readSync(file, data, at, Math.min(length - at, 2 ** 30), offset + at)
          if (count === 0) throw new Error(`${place.location} is truncated.`)
          at += count
        }
        return data
      } finally {
        closeSync(file)
      }
    }
    return { length, read }
  }

  /** A tensor that stays as it is. If its data is external, that moves to the new file. */
  #moved(bytes: Buffer): Buffer {
    const external = this.#external(bytes)
    if (external === undefined) return bytes
    const { location, range } = this.#data.reserve(external.length, (write) =>
      write(external.read(), 0),
    )
    const entries = Object.entries({ location, ...range }).map(([key, value]) =>
      bytesField(tensor.externalData, bytesField(1, key), bytesField(2, String(value))),
    )
    const others = fieldsOf(bytes).filter((it) => it.number !== tensor.externalData)
    return Buffer.concat([...others.map((it) => it.whole), ...entries])
  }
}

function nameOfTensor({ bytes }: Field): string {
  return textsIn(bytes, tensor.name)[0] ?? ''
}
