// Finds the inputs that are ids into a table of weights, such as an embedding's.
import { elementTypes, type GraphNode, type Model } from './graph.js'

/** By input name: the size of the smallest table. Ids that the graph computes are not followed. */
export function findTableSizes({ graph }: Model): Map<string, number> {
  const origins = new Map<string, string>()
  const originOf = (name: string): string => origins.get(name) ?? name
  const sizes = new Map<string, number>()
  for (const node of graph.nodes) {
    const [data = '', ids = ''] = node.inputs
    if (keepsIds(node)) origins.set(node.outputs[0] ?? '', originOf(data))
    if (node.operator !== 'Gather') continue
    const size = graph.initializers.get(data)?.dims.at(node.attributes.get('axis')?.numbers[0] ?? 0)
    const origin = originOf(ids)
    if (size !== undefined) sizes.set(origin, Math.min(size, sizes.get(origin) ?? size))
  }
  return sizes
}

function keepsIds({ operator, attributes }: GraphNode): boolean {
  if (operator !== 'Cast')
    return /^(Identity|Reshape|Flatten|Squeeze|Unsqueeze|Transpose)$/.test(operator)
  const type = attributes.get('to')?.numbers[0]
  return type === elementTypes.int32 || type === elementTypes.int64
}
