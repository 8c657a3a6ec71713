import { type FileHandle, open } from 'node:fs/promises'
import { basename } from 'node:path'
import { messageOf, ServeError } from '../core/errors.js'
import { FileWindow, windowBytes } from './file-window.js'
import { explainStandIn, exportAdvice } from './stand-ins.js'

export interface Outline {
  /** The operator types in the graph, its subgraphs and the model's own functions. */
  readonly operators: ReadonlySet<string>
  /** The external data files, relative to the model's folder, as the model spells them. */
  readonly externalFiles: readonly string[]
  /** The values in its initializers. */
  readonly parameters: number
}

type Kind = 'model' | 'function' | 'graph' | 'node' | 'attribute' | 'sparse' | 'tensor' | 'entry'
type TextField = 'operator' | 'key' | 'value'

/** The length-delimited fields that lead to an operator or a tensor, numbered as in onnx.proto. */
const wantedFields: Record<Kind, Readonly<Record<number, Kind | TextField>>> = {
  model: { 7: 'graph', 25: 'function' },
  function: { 7: 'node', 11: 'attribute' },
  graph: { 1: 'node', 5: 'tensor', 15: 'sparse' },
  node: { 4: 'operator', 5: 'attribute' },
  attribute: { 5: 'tensor', 6: 'graph', 10: 'tensor', 11: 'graph', 22: 'sparse', 23: 'sparse' },
  sparse: { 1: 'tensor', 2: 'tensor' },
  tensor: { 13: 'entry' },
  entry: { 1: 'key', 2: 'value' },
}
const modelField = { irVersion: 1, graph: 7, opsetImport: 8 }
const dimsField = 1
const dataLocation = { field: 14, external: 1 }
const wireType = { varint: 0, fixed64: 1, delimited: 2, fixed32: 5 }
/** A tag and a length, each a varint. */
const longestFieldHeader = 20
const deepestNesting = 200

/** A message that the walk is inside of, with what has been read of it. */
interface Message extends Partial<Record<TextField, string>> {
  readonly kind: Kind
  readonly end: number
  location?: string | undefined
  isExternal?: boolean
  /** The product of a tensor's dimensions so far. */
  values?: number
}

/** Reads what a model is made of without reading its weights. */
export async function readOutline(path: string): Promise<Outline> {
  let file: FileHandle | undefined
  try {
    file = await open(path)
    const window = new FileWindow(file, (await file.stat()).size)
    const head = await window.load()
    const result = explainOtherFormat(head) ?? (await walk(window))
    if (typeof result !== 'string') return result
    throw new ServeError('INVALID_MODEL', `${basename(path)} is not a valid ONNX model`, result)
  } catch (error) {
    if (error instanceof ServeError) throw error
    throw new ServeError('INVALID_MODEL', `Cannot read ${basename(path)}`, messageOf(error))
  } finally {
    await file?.close()
  }
}

/** Goes by the content, whatever the file is called. */
export function holdsOnnx(path: string): Promise<boolean> {
  return readOutline(path).then(
    () => true,
    () => false,
  )
}

function explainOtherFormat(head: Buffer): string | undefined {
  if (head.toString('latin1', 0, 4) === 'PK\x03\x04') {
    return `It is a zip file, as PyTorch saves. ${exportAdvice}`
  }
  if (head.toString('latin1', 4, 8) === 'ORTM') {
    return 'It is in the ORT format. Use the .onnx file that it was made from.'
  }
  return explainStandIn(head)
}

/** Resolves with the outline, or with the reason why the file has none. */
async function walk(window: FileWindow): Promise<Outline | string> {
  const operators = new Set<string>()
  const externalFiles = new Set<string>()
  let parameters = 0
  const modelFields = new Set<number>()
  const path: Message[] = [{ kind: 'model', end: window.size }]
  const explainFault = (isCutShort: boolean): string => {
    if (!modelFields.has(modelField.irVersion)) return `It is in another format. ${exportAdvice}`
    const fault = isCutShort ? `truncated: it ends after ${window.size} bytes` : 'damaged'
    return `The file is ${fault}. Copy, download or export it again.`
  }

  for (let message = path.at(-1); message !== undefined; message = path.at(-1)) {
    if (window.position === message.end) {
      path.pop()
      const parent = path.at(-1)
      if (message.operator !== undefined) operators.add(message.operator)
      if (message.key === 'location' && parent) parent.location = message.value
      if (message.kind === 'tensor' && parent?.kind === 'graph') parameters += message.values ?? 1
      if (message.isExternal) externalFiles.add(message.location ?? '')
      continue
    }

    if (!window.holds(longestFieldHeader)) await window.load()
    const tag = window.varint()
    const field = Math.floor(tag / 8)
    const type = tag % 8
    let length = 0
    if (type === wireType.varint) {
      const value = window.varint()
      if (!Number.isFinite(value)) length = value
      if (message.kind === 'tensor' && field === dimsField)
        message.values = (message.values ?? 1) * value
      if (message.kind === 'tensor' && field === dataLocation.field) {
        message.isExternal = value === dataLocation.external
      }
    } else if (type === wireType.delimited) length = window.varint()
    else if (type === wireType.fixed64) length = 8
    else if (type === wireType.fixed32) length = 4
    else return explainFault(window.position === window.size)

    const end = window.position + length
    if (field === 0 || path.length > deepestNesting) return explainFault(false)
    if (end > message.end) return explainFault(message.kind === 'model')
    if (message.kind === 'model') modelFields.add(field)

    const wanted = type === wireType.delimited ? wantedFields[message.kind][field] : undefined
    if (message.kind === 'tensor' && field === dimsField && length > 0 && length <= windowBytes) {
      // Some writers pack the dimensions into one field.
      if (!window.holds(length)) await window.load()
      for (let left = length; left > 0 && window.position < end; left--)
        message.values = (message.values ?? 1) * window.varint()
      window.position = end
    } else if (wanted === undefined) {
      window.position = end
    } else if (wanted === 'operator' || wanted === 'key' || wanted === 'value') {
      if (length > windowBytes) return explainFault(false)
      if (!window.holds(length)) await window.load()
      message[wanted] = window.text(length)
    } else {
      path.push({ kind: wanted, end })
    }
  }

  const isWhole = modelFields.has(modelField.graph) && modelFields.has(modelField.opsetImport)
  return isWhole ? { operators, externalFiles: [...externalFiles], parameters } : explainFault(true)
}
