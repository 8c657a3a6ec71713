// Reads what an ONNX model is made of from its protobuf, and skips its weights.
import { type FileHandle, open } from 'node:fs/promises'
import { basename } from 'node:path'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { elementCount } from '../../base/core/tensor.js'
import { explainWrongFile } from '../../base/formats/text-file.js'

export interface Constant {
  readonly dims: readonly number[]
  readonly isFloat: boolean
  /** Known only for a small tensor. */
  readonly values: readonly number[] | undefined
  /** The file that holds its data, relative to the model's folder, as the model spells it. */
  readonly externalFile?: string
}

export interface Attribute {
  readonly numbers: readonly number[]
  /** Of a list of numbers or strings, unless that is long. */
  readonly length: number | undefined
  readonly text: string | undefined
  readonly constants: readonly Constant[]
  readonly graphs: readonly Graph[]
  /** In a function: the attribute of the calling node that this one stands for. */
  readonly reference: string | undefined
}

export interface GraphNode {
  /** With its domain before it, unless that is ONNX's own: `Conv`, `com.microsoft.Attention`. */
  readonly operator: string
  /** One that is left out has the name ''. */
  readonly inputs: readonly string[]
  readonly outputs: readonly string[]
  readonly attributes: ReadonlyMap<string, Attribute>
}

export interface Graph {
  readonly nodes: readonly GraphNode[]
  readonly initializers: ReadonlyMap<string, Constant>
  readonly sparseParts: readonly Constant[]
  readonly outputs: readonly string[]
}

interface ModelFunction extends Pick<GraphNode, 'inputs' | 'attributes'> {
  readonly graph: Graph
}

export interface Model {
  readonly graph: Graph
  /** By the operator that calls each. */
  readonly functions: ReadonlyMap<string, ModelFunction>
  /** The version of ONNX's own operators. */
  readonly opset: number
  readonly metadata: Readonly<Record<string, string>>
}

export const elementTypes = {
  float32: 1,
  int32: 6,
  int64: 7,
  string: 8,
  bool: 9,
  float16: 10,
  float64: 11,
}

export const exportAdvice =
  'Export the model to ONNX first, with torch.onnx.export or `optimum-cli export onnx`.'

export async function readModel(path: string): Promise<Model> {
  const model = await decodeModel(path)
  const opset = all<Message>(model, 'opset_import').find(isStandard)
  const functions = all<Message>(model, 'functions').map((it): [string, ModelFunction] => [
    operatorOf(it, 'name'),
    {
      inputs: all(it, 'input'),
      attributes: attributesOf(it),
      graph: { ...graphOf([{ node: it.node }]), outputs: all(it, 'output') },
    },
  ])
  return {
    graph: graphOf(all(model, 'graph')),
    functions: new Map(functions),
    opset: last<number>(opset ?? {}, 'version') ?? 0,
    metadata: entriesOf(model, 'metadata_props'),
  }
}

/** skl2onnx ends a classifier in ZipMap, whose list of maps the runtime's binding cannot carry. */
export function hasZipMap({ graph }: Model): boolean {
  return graph.nodes.some(({ operator }) => operator === 'ai.onnx.ml.ZipMap')
}

export function isFloatType(type: number | undefined): boolean {
  const bfloat16 = 16
  const { float16, float32, float64 } = elementTypes
  return [float16, float32, float64, bfloat16].includes(type ?? 0)
}

function all<Value>(message: Message, field: string): Value[] {
  return (message[field] ?? []) as Value[]
}

function last<Value = string>(message: Message, field: string): Value | undefined {
  return all<Value>(message, field).at(-1)
}

function entriesOf(message: Message, field: string): Record<string, string> {
  const entries = all<Message>(message, field)
  return Object.fromEntries(entries.map((it) => [last(it, 'key') ?? '', last(it, 'value') ?? '']))
}

function isStandard(message: Message): boolean {
  return ['', 'ai.onnx'].includes(last(message, 'domain') ?? '')
}

function operatorOf(message: Message, field: string): string {
  const domain = isStandard(message) ? '' : `${last(message, 'domain')}.`
  const overload = last(message, 'overload')
  return `${domain}${last(message, field) ?? ''}${overload ? `:${overload}` : ''}`
}

/** Protobuf merges the parts of a message that is given more than once. */
function graphOf(parts: readonly Message[]): Graph {
  const each = (field: string): Message[] => parts.flatMap((part) => all<Message>(part, field))
  return {
    nodes: each('node').map((node) => ({
      operator: operatorOf(node, 'op_type'),
      inputs: all(node, 'input'),
      outputs: all(node, 'output'),
      attributes: attributesOf(node),
    })),
    initializers: new Map(
      each('initializer').map((it) => [last(it, 'name') ?? '', constantOf(it)]),
    ),
    sparseParts: each('sparse').flatMap(constantsOf),
    outputs: each('output').map((it) => last(it, 'name') ?? ''),
  }
}

function attributesOf(message: Message): Map<string, Attribute> {
  return new Map(
    all<Message>(message, 'attribute').map((it) => [
      last(it, 'name') ?? '',
      {
        numbers: all(it, 'numbers'),
        length: lengthOf(it.numbers ?? it.strings),
        text: last<Buffer>(it, 's')?.toString(),
        constants: [it, ...all<Message>(it, 'sparse')].flatMap(constantsOf),
        graphs: all<Message>(it, 'graphs').map((graph) => graphOf([graph])),
        reference: last(it, 'ref_attr_name'),
      },
    ]),
  )
}

/** A list that is empty or long may have been cut in the reading. */
function lengthOf({ length }: readonly unknown[] = []): number | undefined {
  return length > 0 && length <= maxNumbers ? length : undefined
}

function constantsOf(message: Message): Constant[] {
  return all<Message>(message, 'tensors').map(constantOf)
}

const rawReaders = new Map<number, [size: number, read: (bytes: Buffer, at: number) => number]>([
  [elementTypes.float32, [4, (bytes, at) => bytes.readFloatLE(at)]],
  [elementTypes.float64, [8, (bytes, at) => bytes.readDoubleLE(at)]],
  [elementTypes.int32, [4, (bytes, at) => bytes.readInt32LE(at)]],
  [elementTypes.int64, [8, (bytes, at) => Number(bytes.readBigInt64LE(at))]],
  [elementTypes.bool, [1, (bytes, at) => bytes.readUInt8(at)]],
])

function constantOf(tensor: Message): Constant {
  const [dims, type] = [all<number>(tensor, 'dims'), last<number>(tensor, 'data_type') ?? 0]
  const isExternal = last<number>(tensor, 'data_location') === 1
  const [size, read] = rawReaders.get(type) ?? []
  const [raw, length] = [last<Buffer>(tensor, 'raw_data'), elementCount(dims)]
  let values = size && length <= maxNumbers ? all<number>(tensor, 'numbers') : undefined
  if (values && size && read && raw?.length === length * size)
    values = Array.from({ length }, (_, at) => read(raw, at * size))
  return {
    dims,
    isFloat: isFloatType(type),
    values: values?.length === length ? values : undefined,
    externalFile: isExternal ? (entriesOf(tensor, 'external_data').location ?? '') : undefined,
  }
}

/** Every field is a list, as in protobuf any may be repeated. */
interface Message {
  readonly [field: string]: (string | number | Buffer | Message)[] | undefined
}

type Kind = keyof typeof kinds

/** The fields that are read, named and numbered as in onnx.proto, each as `name type`. */
const kinds = {
  model: {
    1: 'ir_version int',
    7: 'graph graph',
    8: 'opset_import opset',
    14: 'metadata_props entry',
    25: 'functions function',
  },
  opset: { 1: 'domain text', 2: 'version int' },
  function: {
    1: 'name text',
    4: 'input text',
    5: 'output text',
    7: 'node node',
    10: 'domain text',
    11: 'attribute attribute',
    13: 'overload text',
  },
  graph: { 1: 'node node', 5: 'initializer tensor', 12: 'output value', 15: 'sparse sparse' },
  value: { 1: 'name text' },
  node: {
    1: 'input text',
    2: 'output text',
    4: 'op_type text',
    5: 'attribute attribute',
    7: 'domain text',
    8: 'overload text',
  },
  attribute: {
    1: 'name text',
    2: 'numbers float',
    3: 'numbers int',
    4: 's bytes',
    5: 'tensors tensor',
    6: 'graphs graph',
    7: 'numbers float',
    8: 'numbers int',
    9: 'strings bytes',
    10: 'tensors tensor',
    11: 'graphs graph',
    21: 'ref_attr_name text',
    22: 'sparse sparse',
    23: 'sparse sparse',
  },
  sparse: { 1: 'tensors tensor', 2: 'tensors tensor' },
  tensor: {
    1: 'dims int',
    2: 'data_type int',
    4: 'numbers float',
    5: 'numbers int',
    7: 'numbers int',
    8: 'name text',
    9: 'raw_data bytes',
    10: 'numbers double',
    13: 'external_data entry',
    14: 'data_location int',
  },
  entry: { 1: 'key text', 2: 'value text' },
}

const fieldsByKind = new Map(
  Object.entries(kinds).map(([kind, fields]) => [
    kind,
    new Map(Object.entries(fields).map(([number, it]) => [Number(number), it.split(' ')])),
  ]),
)

/** Longer lists of numbers are weights, and are cut short or left out. */
export const maxNumbers = 64
const maxPackedBytes = maxNumbers * 10
const maxTextBytes = 2 ** 24
const wireType = { varint: 0, fixed64: 1, delimited: 2, fixed32: 5 }
const wireTypeOf: Readonly<Record<string, number>> = { int: 0, double: 1, float: 5 }
/** A tag and a length, each a varint. */
const maxHeaderBytes = 20
const maxDepth = 200

async function decodeModel(path: string): Promise<Message> {
  try {
    const file = await open(path)
    try {
      const window = new FileWindow(file, (await file.stat()).size)
      const result = explainOtherFormat(await window.load()) ?? (await walk(window))
      if (typeof result !== 'string') return result
      throw new ServeError('INVALID_MODEL', `${basename(path)} is not a valid ONNX model`, result)
    } finally {
      await file.close()
    }
  } catch (error) {
    if (error instanceof ServeError) throw error
    throw new ServeError('INVALID_MODEL', `Cannot read ${basename(path)}`, messageOf(error))
  }
}

function explainOtherFormat(head: Buffer): string | undefined {
  if (head.toString('latin1', 0, 4) === 'PK\x03\x04') {
    return `It is a zip file, as PyTorch saves. ${exportAdvice}`
  }
  if (head.toString('latin1', 4, 8) === 'ORTM') {
    return 'It is in the ORT format. Use the .onnx file that it was made from.'
  }
  return explainWrongFile(head)
}

type Draft = Record<string, NonNullable<Message[string]>>

/** Resolves with the model, or with the reason why the file holds none. */
async function walk(window: FileWindow): Promise<Message | string> {
  const model: Draft = {}
  const path = [{ kind: 'model' as Kind, end: window.size, message: model }]
  const explainDamage = (isCutShort: boolean): string => {
    if (!model.ir_version) return `It is in another format. ${exportAdvice}`
    const state = isCutShort ? `truncated: it ends after ${window.size} bytes` : 'damaged'
    return `The file is ${state}. Copy, download or export it again.`
  }

  for (let within = path.at(-1); within !== undefined; within = path.at(-1)) {
    if (window.position === within.end) {
      path.pop()
      continue
    }
    if (!window.holds(maxHeaderBytes)) await window.load()
    const tag = window.varint()
    const [field, type] = [Math.floor(tag / 8), tag % 8]
    let length = 0
    let start = window.position
    if (type === wireType.varint) {
      length = Number.isFinite(window.varint()) ? window.position - start : Infinity
    } else if (type === wireType.delimited) {
      length = window.varint()
      start = window.position
    } else if (type === wireType.fixed64) length = 8
    else if (type === wireType.fixed32) length = 4
    else return explainDamage(window.position === window.size)

    const end = start + length
    if (field === 0 || path.length > maxDepth) return explainDamage(false)
    if (end > within.end) return explainDamage(within.kind === 'model')
    const [name, holds = ''] = fieldsByKind.get(within.kind)?.get(field) ?? []
    const isDelimited = type === wireType.delimited
    window.position = start
    if (name !== undefined && (isDelimited || type === wireTypeOf[holds])) {
      within.message[name] ??= []
      const values = within.message[name]
      if (fieldsByKind.has(holds)) {
        const message: Draft = {}
        values.push(message)
        path.push({ kind: holds as Kind, end, message })
        continue
      }
      if (holds === 'text' && length > maxTextBytes) return explainDamage(false)
      if (holds === 'text' || (length <= maxPackedBytes && values.length <= maxNumbers)) {
        const bytes = window.holds(length) ? window.view(length) : await window.read(length)
        values.push(...scalarsIn(bytes, holds))
      }
    }
    window.position = end
  }
  return model.graph && model.opset_import ? model : explainDamage(true)
}

function scalarsIn(bytes: Buffer, type: string): (string | number | Buffer)[] {
  if (type === 'text') return [bytes.toString()]
  if (type === 'bytes') return [Buffer.from(bytes)]
  const numbers: number[] = []
  if (type === 'int') {
    let [value, shift] = [0n, 0n]
    for (const byte of bytes) {
      value |= BigInt(byte & 0x7f) << shift
      shift += 7n
      if (byte >= 0x80) continue
      numbers.push(Number(BigInt.asIntN(64, value)))
      ;[value, shift] = [0n, 0n]
    }
    return numbers
  }
  const size = type === 'float' ? 4 : 8
  for (let at = 0; at + size <= bytes.length; at += size) {
    numbers.push(size === 4 ? bytes.readFloatLE(at) : bytes.readDoubleLE(at))
  }
  return numbers
}

const windowBytes = 32 * 1024

/** Reads a file through one small buffer, so that skipping over bytes costs nothing. */
class FileWindow {
  position = 0
  readonly #buffer = Buffer.allocUnsafe(windowBytes)
  #start = 0
  #end = 0

  constructor(
    private readonly file: FileHandle,
    readonly size: number,
  ) {}

  /** Whether the next `count` bytes, or all that the file has left, can be read without `load`. */
  holds(count: number): boolean {
    return Math.min(this.position + count, this.size) <= this.#end
  }

  /** Moves the window to `position`. Its bytes are valid until the next call. */
  async load(): Promise<Buffer> {
    const { bytesRead } = await this.file.read(this.#buffer, 0, windowBytes, this.position)
    this.#start = this.position
    this.#end = this.position + bytesRead
    return this.#buffer.subarray(0, bytesRead)
  }

  /** A protobuf varint, exact up to 2^53. Infinity if it does not end where it must. */
  varint(): number {
    let value = 0
    for (let scale = 1; scale < 2 ** 64 && this.position < this.#end; scale *= 128) {
      const byte = this.#buffer.readUInt8(this.position++ - this.#start)
      value += (byte & 0x7f) * scale
      if (byte < 0x80) return value
    }
    return Number.POSITIVE_INFINITY
  }

  /** The next bytes, which the window must hold. They are valid until it moves. */
  view(length: number): Buffer {
    const offset = this.position - this.#start
    return this.#buffer.subarray(offset, offset + length)
  }

  /** The next bytes, however many. */
  async read(length: number): Promise<Buffer> {
    return (await this.file.read(Buffer.alloc(length), 0, length, this.position)).buffer
  }
}
