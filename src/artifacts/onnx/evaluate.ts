// Runs a graph on facts about its tensors, in place of the tensors.
import type { Attribute, Constant, Graph, GraphNode, Model } from './graph.js'

interface Evaluator<Fact> {
  ofConstant(constant: Constant): Fact
  /** One fact for each output. `branch` evaluates a subgraph that takes no inputs. */
  ofNode(
    node: GraphNode,
    inputs: readonly (Fact | undefined)[],
    branch: (graph: Graph) => Fact[],
  ): readonly Fact[]
  /** For a tensor that nothing is known of. */
  readonly unknown: Fact
}

/** Functions that call each other could otherwise take for ever. */
const maxNodes = 1_000_000
const maxDepth = 100

/** The facts of the model's outputs, by name. */
export function evaluate<Fact>(
  model: Model,
  inputs: ReadonlyMap<string, Fact>,
  { ofConstant, ofNode, unknown }: Evaluator<Fact>,
): Map<string, Fact> {
  let nodesLeft = maxNodes
  type Lookup = (name: string) => Fact | undefined

  function run(graph: Graph, outer: Lookup, given: GraphNode['attributes'], depth: number): Fact[] {
    const facts = new Map<string, Fact>()
    const find: Lookup = (name) => facts.get(name) ?? outer(name)
    for (const [name, constant] of graph.initializers) facts.set(name, ofConstant(constant))
    for (const written of graph.nodes) {
      if (nodesLeft-- <= 0 || depth > maxDepth) break
      const node = given.size === 0 ? written : withReferences(written, given)
      const taken = node.inputs.map((name) => (name === '' ? undefined : find(name)))
      const called = model.functions.get(node.operator)
      const constant = constantIn(node)
      let made: readonly Fact[]
      if (called !== undefined) {
        const attributes = new Map([...called.attributes, ...node.attributes])
        const argument: Lookup = (name) =>
          called.inputs.includes(name) ? taken[called.inputs.indexOf(name)] : unknown
        made = run(called.graph, argument, attributes, depth + 1)
      } else if (constant !== undefined) made = [ofConstant(constant)]
      else made = ofNode(node, taken, (subgraph) => run(subgraph, find, given, depth + 1))
      for (const [at, name] of node.outputs.entries()) facts.set(name, made[at] ?? unknown)
    }
    return graph.outputs.map((name) => find(name) ?? unknown)
  }

  const outputs = run(model.graph, (name) => inputs.get(name) ?? unknown, new Map(), 0)
  return new Map(model.graph.outputs.map((name, at) => [name, outputs[at] ?? unknown]))
}

function withReferences(node: GraphNode, given: GraphNode['attributes']): GraphNode {
  const attributes = new Map<string, Attribute>()
  for (const [name, attribute] of node.attributes) {
    const value = attribute.reference === undefined ? attribute : given.get(attribute.reference)
    if (value !== undefined) attributes.set(name, value)
  }
  return { ...node, attributes }
}

function constantIn({ operator, attributes }: GraphNode): Constant | undefined {
  const [name = '', attribute] = (operator === 'Constant' && [...attributes][0]) || []
  if (name === 'value') return attribute?.constants[0]
  if (attribute === undefined || !/^value_(int|float)s?$/.test(name)) return undefined
  const { numbers: values } = attribute
  const isFloat = name.includes('float')
  if (!name.endsWith('s')) return { dims: [], values: values.length > 0 ? values : [0], isFloat }
  return attribute.length === undefined ? undefined : { dims: [attribute.length], values, isFloat }
}
