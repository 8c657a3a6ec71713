// Reads from a graph's operators whether an output is already a probability.

import { sum } from '../../base/core/collections.js'
import type { Activation } from '../../base/core/handler.js'
import { evaluate } from './evaluate.js'
import { type GraphNode, isFloatType, type Model } from './graph.js'

interface Fact {
  /** Bounds on every element, whatever the inputs. */
  readonly min: number
  readonly max: number
  readonly activation?: Activation | undefined
  /** For a sum along an axis: what was summed. */
  readonly sumOf?: Fact | undefined
  /** For a sum of tensors that are never negative. */
  readonly terms?: readonly Fact[] | undefined
  /** Bounds alone do not make a constant a probability. */
  readonly isConstant?: boolean
}

const unbounded = (): Fact => ({ min: -Infinity, max: Infinity })
const share = (activation?: Activation): Fact => ({ min: 0, max: 1, activation })
const isShare = ({ min, max }: Fact): boolean => min >= 0 && max <= 1 + 1e-6

/** These give some of their first input's elements, or values between them. */
const passesOn =
  /^(Identity|Dropout|Reshape|Flatten|Squeeze|Unsqueeze|Transpose|Slice|Split|Gather\w*|Expand|Tile|Resize|Upsample|TopK|Reduce(Max|Mean|Min)|\w*(Average|Max)Pool|(Deq|Q)uantizeLinear|CastLike|ZipMap|Compress|ArrayFeatureExtractor)$/

/** By output name: what the graph has last applied. An output of logits has no entry. */
export function findActivations(model: Model): Map<string, Activation> {
  const facts = evaluate<Fact>(model, new Map(), {
    unknown: unbounded(),
    ofConstant: ({ values }) =>
      values
        ? { min: Math.min(...values), max: Math.max(...values), isConstant: true }
        : unbounded(),
    ofNode(node, inputs, branch) {
      if (node.operator === 'If') {
        const [one = [], other = []] = [...node.attributes.values()].flatMap((it) =>
          it.graphs.map(branch),
        )
        return one.map((fact, at) => either([fact, other[at] ?? fact]))
      }
      if (/Classifier$/.test(node.operator)) return [unbounded(), postTransformed(node)]
      const given = inputs.map((it) => it ?? unbounded())
      const followed = follow(node, given)
      const isConstant = given.length > 0 && given.every((it) => it.isConstant)
      const fact = isConstant ? { ...followed, isConstant } : followed
      return node.outputs.map((_, at) =>
        at === 0 || node.operator === 'Split' ? fact : unbounded(),
      )
    },
  })
  const found = new Map<string, Activation>()
  for (const [name, fact] of facts) {
    if (fact.activation !== undefined) found.set(name, fact.activation)
    else if (isShare(fact) && !fact.isConstant) found.set(name, 'probability')
  }
  return found
}

function follow(node: GraphNode, inputs: readonly Fact[]): Fact {
  // The runtime's optimizer folds an activation into the layer before it.
  const folded = node.attributes.get('activation')?.text
  if (folded !== undefined) return follow({ ...node, operator: folded, attributes: new Map() }, [])
  const operator = node.operator.replace(/.*\./, '').replace(/^QLinear(?=S)/, '')
  const [x = unbounded(), y = unbounded()] = inputs
  if (passesOn.test(operator)) return x
  const isLogShare = x.activation === 'log_softmax'
  switch (operator) {
    case 'Cast':
      return isFloatType(node.attributes.get('to')?.numbers[0]) ? x : unbounded()
    case 'Softmax':
      return share('softmax')
    case 'Sigmoid':
    case 'HardSigmoid':
      return share('sigmoid')
    case 'LogSoftmax':
      return { min: -Infinity, max: 0, activation: 'log_softmax' }
    case 'Tanh':
      return { min: -1, max: 1, activation: 'tanh' }
    case 'Log':
      return { ...unbounded(), activation: x.activation === 'softmax' ? 'log_softmax' : undefined }
    case 'Exp':
      return isLogShare ? share('softmax') : { min: Math.exp(x.min), max: Math.exp(x.max) }
    case 'Relu':
    case 'Abs':
      if (x.min >= 0) return x
      return { min: 0, max: Math.max(operator === 'Abs' ? -x.min : 0, x.max) }
    case 'Softplus':
      return { min: 0, max: Infinity }
    case 'Neg':
      return { min: -x.max, max: -x.min }
    case 'Sqrt':
      return { min: 0, max: Math.sqrt(Math.max(0, x.max)) }
    case 'Pow':
      return isShare(x) && y.min > 0 ? share() : unbounded()
    case 'ReduceProd':
      return isShare(x) ? share() : unbounded()
    case 'Clip':
      return isShare(x) ? x : clipped(node, inputs)
    case 'ReduceSum':
      return { ...unbounded(), min: x.min >= 0 ? 0 : -Infinity, sumOf: x }
    case 'Normalizer':
      return x.min >= 0 ? share() : unbounded()
    case 'Concat':
    case 'Mean':
      return either(inputs)
    case 'Max':
      return { ...either(inputs), min: Math.max(...inputs.map((it) => it.min)) }
    case 'Min':
      return { ...either(inputs), max: Math.min(...inputs.map((it) => it.max)) }
    case 'Where':
      return either(inputs.slice(1))
    case 'Add':
    case 'Sum':
      return {
        min: sum(inputs.map((it) => it.min)),
        max: sum(inputs.map((it) => it.max)),
        terms: inputs.every((it) => it.min >= 0) ? inputs : undefined,
      }
    case 'Sub':
      return { min: x.min - y.max, max: x.max - y.min }
    case 'Mul':
      return times(x, y)
    case 'Div':
      if (y.sumOf === x && x.min >= 0) return share('softmax')
      return y.terms?.includes(x) ? share() : times(x, inverse(y))
    case 'Reciprocal':
      return inverse(x)
    default:
      return /Regressor$|^TreeEnsemble$/.test(operator) ? postTransformed(node) : unbounded()
  }
}

function either(facts: readonly Fact[]): Fact {
  const varying = facts.filter((it) => !it.isConstant)
  const { activation } = varying[0] ?? {}
  return {
    min: Math.min(...facts.map((it) => it.min)),
    max: Math.max(...facts.map((it) => it.max)),
    activation: varying.every((it) => it.activation === activation) ? activation : undefined,
    isConstant: varying.length === 0,
  }
}

function times(a: Fact, b: Fact): Fact {
  const corners = [a.min * b.min, a.min * b.max, a.max * b.min, a.max * b.max].map((it) => it || 0)
  const isZero = [a, b].some(({ min, max }) => min === 0 && max === 0)
  return isZero ? unbounded() : { min: Math.min(...corners), max: Math.max(...corners) }
}

function inverse({ min, max }: Fact): Fact {
  return min > 0 ? { min: 1 / max, max: 1 / min } : unbounded()
}

function clipped(
  { attributes, inputs: names }: GraphNode,
  [x = unbounded(), low, high]: readonly Fact[],
): Fact {
  const bound = (name: string, given: Fact | undefined, absent: number): Fact => {
    const value = attributes.get(name)?.numbers[0] ?? absent
    return given ?? { min: value, max: value }
  }
  const floor = bound('min', names[1] ? low : undefined, -Infinity)
  const ceiling = bound('max', names[2] ? high : undefined, Infinity)
  const within = (end: 'min' | 'max'): number =>
    Math.min(Math.max(x[end], floor[end]), ceiling[end])
  return { min: within('min'), max: within('max') }
}

function postTransformed({ attributes }: GraphNode): Fact {
  const transform = attributes.get('post_transform')?.text ?? ''
  if (transform.startsWith('SOFTMAX')) return share('softmax')
  return transform === 'LOGISTIC' ? share('sigmoid') : unbounded()
}
