// The binding copies every output. As exported, that is the whole cache at each step, and the
// logits of every position of a prompt. The patched graph gives only what is new.
import { open } from 'node:fs/promises'
import { biasAttention } from './attention-patch.js'
import {
  elementTypes,
  graph,
  makeInput,
  makeNode,
  model,
  nameOf,
  node,
  rewired,
} from './graph-parts.js'
import { bytesField, type Field, fieldsOf, numberField, renumber, textsIn } from './protobuf.js'

/** The inputs that the patch adds: which columns of the cache to give, and which position's logits. */
export const addedInputs = { columns: 'ortserve.columns', position: 'ortserve.position' }

/** What the patched graph gives in place of an output. */
export function pickedFrom(output: string): string {
  return `${output}.picked`
}

const intAttribute = 2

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
  const additions = Object.values(addedInputs).map((name) => makeInput(name, elementTypes.int64, 1))
  additions.push(...biasAttention(fields, named(graph.input)))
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
    const [first = ''] = textsIn(maker, node.input)
    value = first
    if (!isProjection) continue
    for (const it of chain.flatMap((name) => shapes.get(name) ?? [])) renumber(it, graph.unused)
    return [
      gather(first, addedInputs.position, 1),
      rewired(makers.get(chain.at(-1)) as Field, pickedFrom(first)),
      makeNode('Identity', ['logits'], pickedFrom('logits')),
    ]
  }
}

function gather(from: string, indices: string, axis: number): Buffer {
  const parts = [bytesField(1, 'axis'), numberField(3, axis), numberField(20, intAttribute)]
  return makeNode('Gather', [from, indices], pickedFrom(from), bytesField(node.attribute, ...parts))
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
