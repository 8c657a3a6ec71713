// skl2onnx ends a classifier in ZipMap, whose list of maps the runtime's binding cannot carry.
import { readFile } from 'node:fs/promises'
import type { Model } from './graph.js'
import { graph, graphFieldsOf, makeNode, model, nameOf, nodesOf } from './graph-parts.js'
import { bytesField, renumber } from './protobuf.js'

export function hasZipMap({ graph }: Model): boolean {
  return graph.nodes.some(({ operator }) => operator === 'ai.onnx.ml.ZipMap')
}

/** The model, with each such output as the tensor that went in: a column for each class. */
export async function withoutZipMap(path: string): Promise<Buffer> {
  const bytes = await readFile(path)
  const fields = graphFieldsOf(bytes)
  const replaced = new Set<string>()
  const additions: Buffer[] = []
  for (const { field, operator, inputs, output } of nodesOf(fields)) {
    const isRenaming = operator === 'Identity' && replaced.has(inputs[0] ?? '')
    if (operator === 'ZipMap' || isRenaming) replaced.add(output)
    if (operator !== 'ZipMap') continue
    renumber(field, graph.unused)
    additions.push(makeNode('Identity', [...inputs], output))
  }
  // All outputs are given again, so that they keep their order. Those without a type get one inferred.
  for (const field of fields.filter((it) => [graph.output, graph.valueInfo].includes(it.number))) {
    const isReplaced = replaced.has(nameOf(field))
    renumber(field, graph.unused)
    if (field.number !== graph.output) continue
    additions.push(
      bytesField(graph.output, isReplaced ? bytesField(1, nameOf(field)) : field.bytes),
    )
  }
  return Buffer.concat([bytes, bytesField(model.graph, ...additions)])
}
