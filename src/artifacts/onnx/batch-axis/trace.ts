// Follows the batch axis through a graph, to show that no row's result depends on another row.
import type { TensorMetadata } from '../../../base/core/tensor.js'
import { evaluate } from '../evaluate.js'
import type { Constant, Graph, GraphNode, Model } from '../graph.js'
import {
  add,
  batchSize,
  type Dim,
  fixed,
  isSame,
  MixingError,
  named,
  numberOf,
  one,
} from './dims.js'
import { elementwiseRules } from './elementwise.js'
import { indexingRules } from './indexing.js'
import { layerRules } from './layers.js'
import { layoutRules } from './layout.js'
import { acrossRows, isShared, NodeCall, type Value } from './values.js'

/** A string says why a tensor may differ when requests are joined. */
type Fact = Value | string

const rules = new Map(
  Object.entries({ ...elementwiseRules, ...layoutRules, ...indexingRules, ...layerRules }),
)

const dynamicQuantization = /(^|\.)(DynamicQuantize\w+|QAttention)$/

/**
 * Why one of `outputs` may change when inputs are joined along their first axis. Undefined if the
 * operators show that none can. An operator that has no rule here counts as one that mixes rows.
 * An input whose first axis is not variable must be the same for all rows.
 */
export function findMixing(
  model: Model,
  signature: readonly TensorMetadata[],
  outputs: readonly string[],
): string | undefined {
  const axisNames: string[] = []
  const lengthNamed = (name: string): Dim => {
    if (/^\d+$/.test(name)) return fixed(Number(name))
    if (!axisNames.includes(name)) axisNames.push(name)
    return named(`axis${axisNames.indexOf(name)}`)
  }
  const inputs = signature.map(({ name, shape }, input): [string, Fact] => {
    const hasRows = typeof shape[0] === 'string'
    const dims = shape.map((axis, at) => {
      if (at === 0 && hasRows) return batchSize
      if (axis === '') return named(`input${input}.${at}`)
      return String(axis).split(' + ').map(lengthNamed).reduce(add)
    })
    return [name, { shape: dims, batch: hasRows ? { axis: 0, outer: one } : undefined }]
  })
  let nodes = 0
  const facts = evaluate<Fact>(model, new Map(inputs), {
    unknown: 'a tensor cannot be traced to the inputs',
    ofConstant,
    ofNode(node, given, branch) {
      const cause = given.find((fact) => typeof fact === 'string')
      if (cause !== undefined) return node.outputs.map(() => cause)
      return apply(new NodeCall(node, given as (Value | undefined)[], model.opset, nodes++), branch)
    },
  })
  for (const name of outputs) {
    const fact = facts.get(name) ?? 'the graph has no such output'
    if (typeof fact === 'string') return fact
    if (fact.rowStride) return `output "${name}" holds each row's position in the batch`
    if (fact.batch?.axis !== 0 || !isSame(fact.batch.outer, one)) {
      return `output "${name}" does not have one row for each input row`
    }
  }
  return undefined
}

function ofConstant({ dims, values, isFloat }: Constant): Value {
  return { shape: dims.map(fixed), items: values?.map(fixed), isFloat }
}

function apply(call: NodeCall, branch: (graph: Graph) => Fact[]): readonly Fact[] {
  const { node, inputs } = call
  const holdsNoRows = inputs.every((input) => !input || isShared(input))
  const hasSubgraph = [...node.attributes.values()].some(({ graphs }) => graphs.length > 0)
  // Whatever it does to the weights alone, it does the same in every run.
  const isConstant =
    holdsNoRows && !hasSubgraph && !/Random|Bernoulli|Multinomial/.test(node.operator)
  const failing = (reason: string): Fact =>
    isConstant ? { shape: undefined } : `${describe(node)} ${reason}`
  try {
    if (node.operator === 'If') return choose(call, branch)
    if (dynamicQuantization.test(node.operator)) {
      throw new MixingError('(dynamic int8) rounds each row according to the rest of its batch')
    }
    const made = [rules.get(node.operator)?.(call) ?? []].flat()
    const isLeftOver = (input: Value | undefined, at: number): boolean =>
      input !== undefined && !call.taken.has(at) && !isShared(input)
    if (made.length > 0 && inputs.some(isLeftOver)) throw new MixingError(acrossRows)
    return node.outputs.map((_, at) => made[at] ?? failing('is not known to keep rows apart'))
  } catch (error) {
    // A RangeError comes of an axis that the tensor lacks.
    if (!(error instanceof MixingError || error instanceof RangeError)) throw error
    return node.outputs.map(() =>
      failing(error instanceof MixingError ? error.message : 'is malformed'),
    )
  }
}

function describe({ operator, outputs }: GraphNode): string {
  return `the ${operator} that makes "${outputs.find(Boolean)}"`
}

function choose(call: NodeCall, branch: (graph: Graph) => Fact[]): Fact[] {
  const condition = call.inputs[0]
  if (!condition || !isShared(condition))
    throw new MixingError('takes one branch for the whole batch')
  const follow = (name: string): Fact[] =>
    call.node.attributes.get(name)?.graphs.flatMap(branch) ?? []
  const known = numberOf(condition.items?.[0])
  if (known !== undefined) return follow(known ? 'then_branch' : 'else_branch')
  const others = follow('else_branch')
  return follow('then_branch').map((a, output) => {
    const b = others[output] ?? a
    if (typeof a === 'string' || typeof b === 'string') return typeof a === 'string' ? a : b
    const isSameRank = a.shape?.length === b.shape?.length
    const shape = a.shape?.map((dim, at) =>
      isSame(dim, b.shape?.[at]) ? dim : call.unknownLength(output, at),
    )
    if (isShared(a) && isShared(b)) return { shape: isSameRank ? shape : undefined }
    const { batch } = a
    const isAlike =
      batch &&
      batch.axis === b.batch?.axis &&
      isSame(batch.outer, b.batch.outer) &&
      isSame(a.shape?.[batch.axis], b.shape?.[batch.axis])
    if (isAlike && isSameRank && !a.rowStride && !b.rowStride) return { shape, batch }
    return `the If that makes "${call.node.outputs[output]}" has branches that lay out a batch differently`
  })
}
