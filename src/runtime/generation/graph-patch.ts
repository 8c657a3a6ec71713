// The binding copies every output. As exported, that is the whole cache at each step, and the
// logits of every position of a prompt. The patched graph gives only what is new.
import { open } from 'node:fs/promises'
import { bytesField, type Field, fieldsOf, numberField, renumber, textsIn } from './protobuf.js'

/** The inputs that the patch adds: which columns of the cache to give, and which position's logits. */
export const addedInputs = { columns: 'ortserve.columns', position: 'ortserve.position' }

/** What the patched graph gives in place of an output. */
export function pickedFrom(output: string): string {
  return `${output}.picked`
}

// Numbered as in onnx.proto.
const model = { graph: 7 }
const graph = { node: 1, input: 11, output: 12, valueInfo: 13, unused: 9 }
const node = { input: 1, output: 2, operator: 4, attribute: 5, unused: 15 }
const [int64Type, intAttribute] = [7, 2]

/** Between the last projection and the logits, these treat each position by itself. */
const positionWise = ['Cast', 'Identity', 'Tanh', 'Div', 'Mul']
const projections = ['MatMul', 'MatMulNBits']
const roomForPatch = 2 ** 20

/**
 * Reads a decoder and patches it in place, so its weights are in memory only once. A field is
 * dropped by giving it an unused number. Additions go in a second graph, which protobuf merges.
 */
export async function readPatched(path: string): Promise<Buffer> {
  const [bytes, size] = await readWithRoom(path)
  const fields = fieldsOf(bytes.subarray(0, size))
    .filter((it) => it.number === model.graph)
    .flatMap((it) => fieldsOf(it.bytes))
  const named = (number: number): Map<string, Field> =>
    new Map(fields.flatMap((it) => (it.number === number ? [[nameOf(it), it]] : [])))
  const additions = Object.values(addedInputs).map((name) => indexInput(name))
  for (const [name, output] of named(graph.output)) {
    const isCache = name.startsWith('present') && !name.includes('.encoder.')
    if (!isCache && name !== 'logits') continue
    renumber(output, graph.unused)
    additions.push(bytesField(graph.output, bytesField(1, pickedFrom(name))))
    if (isCache) additions.push(gather(name, addedInputs.columns, 2))
    else additions.push(...pickLogits(fields, named(graph.valueInfo)))
  }
  const patch = bytesField(model.graph, ...additions)
  return bytes.subarray(0, size + patch.copy(bytes, size))
}

/** Picks the position before the projection onto the vocabulary if it can, which saves the work too. */
function pickLogits(fields: readonly Field[], shapes: ReadonlyMap<string, Field>): Buffer[] {
  const makers = new Map<string | undefined, Field>()
  for (const it of fields)
    if (it.number === graph.node) makers.set(textsIn(it.bytes, node.output)[0], it)
  const chain: string[] = []
  for (let value = 'logits'; ; ) {
    const maker = makers.get(value)?.bytes
    const operator = (maker && textsIn(maker, node.operator)[0]) ?? ''
    const isProjection = projections.includes(operator)
    if (maker === undefined || !(isProjection || positionWise.includes(operator))) {
      return [gather('logits', addedInputs.position, 1)]
    }
    chain.push(value)
    const [first = '', ...others] = textsIn(maker, node.input)
    value = first
    if (!isProjection) continue
    for (const it of chain.flatMap((name) => shapes.get(name) ?? [])) renumber(it, graph.unused)
    for (const it of fieldsOf(maker)) if (it.number === node.input) renumber(it, node.unused)
    renumber(makers.get(chain.at(-1)) as Field, graph.unused)
    const inputs = [pickedFrom(first), ...others].map((name) => bytesField(node.input, name))
    return [
      gather(first, addedInputs.position, 1),
      bytesField(graph.node, ...inputs, maker),
      makeNode('Identity', ['logits'], pickedFrom('logits')),
    ]
  }
}

function nameOf(value: Field): string {
  return textsIn(value.bytes, 1)[0] ?? ''
}

function gather(from: string, indices: string, axis: number): Buffer {
  const parts = [bytesField(1, 'axis'), numberField(3, axis), numberField(20, intAttribute)]
  return makeNode('Gather', [from, indices], pickedFrom(from), bytesField(node.attribute, ...parts))
}

function makeNode(operator: string, inputs: string[], output: string, ...rest: Buffer[]): Buffer {
  return bytesField(
    graph.node,
    ...inputs.map((name) => bytesField(node.input, name)),
    bytesField(node.output, output),
    bytesField(node.operator, operator),
    ...rest,
  )
}

/** A list of int64, of any length. */
function indexInput(name: string): Buffer {
  const shape = bytesField(2, bytesField(1, bytesField(2, `${name}.length`)))
  const type = bytesField(2, bytesField(1, numberField(1, int64Type), shape))
  return bytesField(graph.input, bytesField(1, name), type)
}

async function readWithRoom(path: string): Promise<[bytes: Buffer, size: number]> {
  const file = await open(path)
  try {
    const { size } = await file.stat()
    const bytes = Buffer.allocUnsafeSlow(size + roomForPatch)
    for (let at = 0; at < size; ) {
      const { bytesRead } = await file.read(bytes, at, size - at, at)
      if (bytesRead === 0) throw new Error(`${path} changed while it was being read.`)
      at += bytesRead
    }
    return [bytes, size]
  } finally {
    await file.close()
  }
}
