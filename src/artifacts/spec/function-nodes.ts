import { basename } from 'node:path'
import type { NodeSpec, WorkflowSpec } from '../../base/core/workflow-package.js'
import { didYouMean } from '../../base/formats/suggest.js'
import { problemAt } from './entries.js'
import { listExports } from './handler-exports.js'
import type { ParsedSpec } from './parse-spec.js'

export function functionNodesOf(spec: WorkflowSpec): NodeSpec[] {
  return spec.nodes.filter(({ source }) => source.kind === 'function')
}

/** Any name in `dag` that is no model is taken for a function, so a slip in one shows up here. */
export async function requireFunctions(
  spec: ParsedSpec,
  handlerFile: string | undefined,
): Promise<void> {
  const exported = handlerFile === undefined ? [] : await listExports(handlerFile)
  if (exported === undefined) return
  const offered = new Set(exported)
  const unknown = functionNodesOf(spec).find(({ name }) => !offered.has(name))
  if (unknown === undefined) return

  const { name, origin } = unknown
  const [absence, remedy] =
    handlerFile === undefined
      ? ['and the workflow has no handler file', 'add a handler file that exports it']
      : [`nor a function in ${basename(handlerFile)}`, 'export a function of that name']
  const used = new Set(spec.nodes.map((node) => node.name))
  const candidates = [...spec.modelNames, ...exported]
  const unused = candidates.filter((candidate) => !used.has(candidate))
  const hint = didYouMean(name, unused) || didYouMean(name, candidates)
  throw problemAt(
    origin,
    `dag names ${name}, which is not under models, ${absence}`,
    `Add it to models with a url, or ${remedy}.${hint}`,
  )
}
