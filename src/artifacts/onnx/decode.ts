// Decodes the protobuf of an ONNX file, and skips its weights.
import { type FileHandle, open } from 'node:fs/promises'
import { basename } from 'node:path'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { explainWrongFile } from '../../base/formats/text-file.js'

export const exportAdvice =
  'Export the model to ONNX first, with torch.onnx.export or `optimum-cli export onnx`.'

/** Every field is a list, as in protobuf any may be repeated. */
export interface Message {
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

export async function decodeModel(path: string): Promise<Message> {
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
