// Where several query heads share a cache head, an export copies the cache once for each of them at
// every step. This stacks those queries instead, which gives the same products with no copy.
import {
  axisAttribute,
  type Field,
  type GraphNode,
  graph,
  makeIntegers,
  makeNode,
  renumber,
} from '../../artifacts/onnx/graph-edit.js'

const constants = {
  'ortserve.batch_heads': [0, 1],
  'ortserve.batch_heads_tokens': [0, 1, 2],
  'ortserve.rest_same': [-1, 0],
  'ortserve.rest': [-1],
}

/** A branch's nodes may read any value, unseen from here. */
const branching = ['If', 'Loop', 'Scan']
const elementWise = ['Cast', 'Identity', 'Mul', 'Div']
/** The permutation 0, 1, 3, 2, as protobuf writes it unpacked and packed. */
const swapsOfLastAxes = ['4000400140034002', '420400010302'].map((it) => Buffer.from(it, 'hex'))

type Wiring = ReturnType<typeof wiringOf>

interface Uses {
  /** These come to have fewer heads. */
  readonly values: string[]
  readonly products: GraphNode[]
}

/** Leaves alone whatever is not exactly transformers' `repeat_kv`, used only for attention. */
export function shareHeads(
  nodes: readonly GraphNode[],
  integers: ReadonlyMap<string, readonly number[]>,
  shapes: ReadonlyMap<string, Field>,
): Buffer[] {
  if (nodes.some(({ operator }) => branching.includes(operator))) return []
  const wiring = wiringOf(nodes, integers)
  const dropped = new Set<GraphNode>()
  const edits = nodes.flatMap((repeat) => {
    const cache = cacheRepeatedBy(repeat, wiring)
    const uses = cache === undefined ? undefined : usesOf(repeat.output, wiring)
    if (cache === undefined || uses === undefined) return []
    for (const it of uses.values.flatMap((value) => shapes.get(value) ?? [])) {
      renumber(it, graph.unused)
    }
    dropWithFeeders(repeat, wiring, dropped)
    for (const { field } of uses.products) renumber(field, graph.unused)
    const products = uses.products.flatMap((product) => stacked(product, cache))
    return [makeNode('Identity', [cache], repeat.output), ...products]
  })
  if (edits.length === 0) return []
  return [
    ...Object.entries(constants).map(([name, values]) => makeIntegers(name, values)),
    ...edits,
  ]
}

function wiringOf(
  nodes: readonly GraphNode[],
  integers: ReadonlyMap<string | undefined, readonly number[]>,
) {
  const makers = new Map<string | undefined, GraphNode>(nodes.map((it) => [it.output, it]))
  const readers = new Map<string, GraphNode[]>()
  for (const reader of nodes) {
    for (const value of reader.inputs) readers.set(value, [...(readers.get(value) ?? []), reader])
  }
  return {
    maker: (value: string | undefined) => makers.get(value),
    readers: (value: string) => readers.get(value) ?? [],
    integers: (value: string | undefined) => integers.get(value),
  }
}

function cacheRepeatedBy(reshape: GraphNode, { maker, integers }: Wiring): string | undefined {
  const expand = maker(reshape.inputs[0])
  const unsqueeze = maker(expand?.inputs[0])
  const operators = [reshape, expand, unsqueeze].map((it) => it?.operator)
  if (operators.join() !== 'Reshape,Expand,Unsqueeze') return undefined
  const [cache, axes] = unsqueeze?.inputs ?? []
  return cache?.startsWith('present') && integers(axes)?.join() === '2' ? cache : undefined
}

/** Undefined if anything would notice that `repeated` has fewer heads. */
function usesOf(repeated: string, wiring: Wiring): Uses | undefined {
  const uses: Uses = { values: [repeated], products: [] }
  const readsOtherAxes = ({ operator, inputs }: GraphNode): boolean =>
    operator === 'Gather' && wiring.integers(inputs[1])?.every((at) => (at + 4) % 4 !== 1) === true
  for (const value of uses.values) {
    for (const reader of wiring.readers(value)) {
      const { operator, inputs, output, field } = reader
      const isSwap =
        operator === 'Transpose' && swapsOfLastAxes.some((it) => field.bytes.includes(it))
      if (operator === 'MatMul' && inputs[0] !== value) uses.products.push(reader)
      else if (isSwap || elementWise.includes(operator)) uses.values.push(output)
      else if (operator !== 'Shape' || !wiring.readers(output).every(readsOtherAxes))
        return undefined
    }
  }
  return uses.products.length === 1 ? uses : undefined
}

/** The runtime would run a node even if nothing read its result. */
function dropWithFeeders(unread: GraphNode, wiring: Wiring, dropped: Set<GraphNode>): void {
  renumber(unread.field, graph.unused)
  dropped.add(unread)
  for (const feeder of unread.inputs.flatMap((value) => wiring.maker(value) ?? [])) {
    if (dropped.has(feeder) || feeder.output.startsWith('present')) continue
    const readers = feeder.outputs.flatMap(wiring.readers)
    if (readers.every((it) => dropped.has(it))) dropWithFeeders(feeder, wiring, dropped)
  }
}

/** [batch, heads, tokens, n] becomes [batch, cache heads, more tokens, n] for the product, and back. */
function stacked({ inputs: [left = '', right = ''], output }: GraphNode, cache: string): Buffer[] {
  type Constant = keyof typeof constants
  const reshaped = (from: string, to: string, like: string, axes: Constant, rest: Constant) => [
    makeNode('Shape', [like], `${to}.like`),
    makeNode('Gather', [`${to}.like`, axes], `${to}.kept`),
    makeNode('Concat', [`${to}.kept`, rest], `${to}.shape`, axisAttribute(0)),
    makeNode('Reshape', [from, `${to}.shape`], to),
  ]
  const [stack, product] = [`${output}.stack`, `${output}.product`]
  return [
    ...reshaped(left, stack, cache, 'ortserve.batch_heads', 'ortserve.rest_same'),
    makeNode('MatMul', [stack, right], product),
    ...reshaped(product, output, left, 'ortserve.batch_heads_tokens', 'ortserve.rest'),
  ]
}
