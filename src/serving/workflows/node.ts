import type { ModelVersion } from '../../base/core/servable.js'
import type { NodeSpec } from '../../base/core/workflow-package.js'
import { readsText } from './text-nodes.js'

const torchServeRetries = 1
const torchServeTimeoutMs = 10_000

/** One node of a loaded workflow, shared by all of its runs. */
export class Node {
  readonly name: string
  readonly isEnd: boolean
  readonly tries: number
  readonly parents: Node[] = []
  readonly children: Node[] = []
  /** When it last answered any run. */
  answeredAt = Number.NEGATIVE_INFINITY

  constructor(
    readonly spec: NodeSpec,
    readonly index: number,
  ) {
    this.name = spec.name
    this.isEnd = spec.children.length === 0
    this.tries = 1 + (spec.settings.retryAttempts ?? torchServeRetries)
  }

  /** A text model's time grows with what it is sent, so by default it has as long as for any client. */
  timeoutMsOn(target: ModelVersion): number {
    const usualMs = readsText(target)
      ? target.settings.responseTimeoutSec * 1000
      : torchServeTimeoutMs
    return this.spec.settings.timeoutMs ?? usualMs
  }
}

export function linkNodes(specs: readonly NodeSpec[]): Node[] {
  const byName = new Map(specs.map((spec, index) => [spec.name, new Node(spec, index)]))
  const nodesNamed = (names: readonly string[]): Node[] =>
    names.flatMap((name) => byName.get(name) ?? [])
  for (const node of byName.values()) {
    node.parents.push(...nodesNamed(node.spec.parents))
    node.children.push(...nodesNamed(node.spec.children))
  }
  return [...byName.values()]
}
