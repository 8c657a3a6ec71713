import { elementCount, sum } from '../../base/core/numbers.js'
import { type Attribute, type Graph, readModel } from './graph.js'

export interface Outline {
  /** The operator types in the graph, its subgraphs and the model's own functions, without domains. */
  readonly operators: ReadonlySet<string>
  /** The external data files, relative to the model's folder, as the model spells them. */
  readonly externalFiles: readonly string[]
  /** The values in its initializers. */
  readonly parameters: number
}

export async function readOutline(path: string): Promise<Outline> {
  const model = await readModel(path)
  const functions = [...model.functions.values()]
  const graphs: Graph[] = [model.graph, ...functions.map(({ graph }) => graph)]
  const attributes: Attribute[] = functions.flatMap((it) => [...it.attributes.values()])
  const operators = new Set<string>()
  for (const { nodes } of graphs) {
    for (const node of nodes) {
      operators.add(node.operator.slice(node.operator.lastIndexOf('.') + 1))
      for (const attribute of node.attributes.values()) {
        attributes.push(attribute)
        for (const subgraph of attribute.graphs) graphs.push(subgraph)
      }
    }
  }
  const initializers = graphs.flatMap((it) => [...it.initializers.values()])
  const constants = [
    ...initializers,
    ...graphs.flatMap((it) => it.sparseParts),
    ...attributes.flatMap((it) => it.constants),
  ]
  return {
    operators,
    externalFiles: [...new Set(constants.flatMap((it) => it.externalFile ?? []))],
    parameters: sum(initializers.map(({ dims }) => elementCount(dims))),
  }
}

/** Goes by the content, whatever the file is called. */
export function holdsOnnx(path: string): Promise<boolean> {
  return readModel(path).then(
    () => true,
    () => false,
  )
}
