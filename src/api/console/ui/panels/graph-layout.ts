import { graphlib, layout } from '@dagrejs/dagre'
import type { WorkflowNode } from '../api/answers.js'

export const nodeSize = { width: 152, height: 68 }
const margin = 2

interface Point {
  readonly x: number
  readonly y: number
}

interface Frame extends Point {
  readonly width: number
  readonly height: number
}

export interface Layout extends Frame {
  /** Each node's top left corner, in the order of the nodes. */
  readonly corners: readonly Point[]
  /** SVG paths. */
  readonly edges: readonly string[]
}

/** From left to right if that fits, and otherwise the narrower way. */
export function layOut(nodes: readonly WorkflowNode[], room: number): Layout {
  const across = layOutTowards(nodes, 'LR')
  if (across.width <= room) return across
  const down = layOutTowards(nodes, 'TB')
  return down.width < across.width ? down : across
}

function layOutTowards(nodes: readonly WorkflowNode[], rankdir: 'LR' | 'TB'): Layout {
  const graph = new graphlib.Graph()
  const ranksep = rankdir === 'LR' ? 72 : 40
  graph.setGraph({ rankdir, ranksep, nodesep: 16, edgesep: 16 })
  // It files nodes in plain objects, where a name such as `constructor` is taken.
  const ids = new Map(nodes.map(({ name }, position) => [name, `n${position}`]))
  const idOf = (name: string): string => ids.get(name) ?? ''
  for (const { name } of nodes) graph.setNode(idOf(name), { ...nodeSize })
  for (const { name, parents } of nodes)
    for (const parent of parents) graph.setEdge(idOf(parent), idOf(name), {})
  layout(graph)
  const corners = nodes.map(({ name }) => {
    const { x, y }: Point = graph.node(idOf(name))
    return { x: x - nodeSize.width / 2, y: y - nodeSize.height / 2 }
  })
  const routes = graph.edges().map((edge): Point[] => graph.edge(edge).points)
  // The size that dagre gives leaves out an edge that runs around the nodes.
  const farCorners = corners.map(({ x, y }) => ({ x: x + nodeSize.width, y: y + nodeSize.height }))
  const frame = frameAround([...corners, ...farCorners, ...routes.flat()])
  return { ...frame, corners, edges: routes.map(curveAlong) }
}

function frameAround(points: readonly Point[]): Frame {
  const [xs, ys] = [points.map(({ x }) => x), points.map(({ y }) => y)]
  const [x, y] = [Math.min(...xs) - margin, Math.min(...ys) - margin]
  return { x, y, width: Math.max(...xs) + margin - x, height: Math.max(...ys) + margin - y }
}

/** Rounds each corner, from the middle of one stretch to the middle of the next. */
function curveAlong(points: readonly Point[]): string {
  const pieces = points.map(({ x, y }, position) => {
    const [before, after] = [points[position - 1], points[position + 1]]
    if (before === undefined) return `M${x},${y}`
    if (after === undefined) return `L${x},${y}`
    const middle = (other: Point): string => `${(x + other.x) / 2},${(y + other.y) / 2}`
    return `L${middle(before)} Q${x},${y} ${middle(after)}`
  })
  return pieces.join(' ')
}
