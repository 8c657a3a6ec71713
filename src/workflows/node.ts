import type { NodeSpec } from '../core/workflow-package.js'

const torchServeRetries = 1
const torchServeTimeoutMs = 10_000

/** One node of a loaded workflow, shared by all of its runs. */
export class Node {
  readonly name: string
  readonly isEnd: boolean
  readonly tries: number
  readonly timeoutMs: number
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
    this.timeoutMs = spec.settings.timeoutMs ?? torchServeTimeoutMs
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
