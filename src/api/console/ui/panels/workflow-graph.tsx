// Draws a workflow's nodes and edges.

import { graphlib, layout } from '@dagrejs/dagre'
import { useMemo } from 'preact/hooks'
import type { NodeStats } from '../../../../base/core/stats.js'
import { inMs, meanOf } from '../activity.js'
import type { WorkflowNode } from '../api.js'
import { useWidth } from '../components/chart.js'
import { counted, formatMs } from '../format.js'

export interface MeasuredNode extends WorkflowNode {
  readonly stats: NodeStats | undefined
}

const maxNameChars = 16
/** Any smaller could not be read, so the graph then scrolls. */
const minScale = 0.7

/** The table beside it has the same in words. */
export function WorkflowGraph({ nodes }: { nodes: readonly MeasuredNode[] }) {
  const [box, room] = useWidth()
  const shape = JSON.stringify(nodes.map(({ name, parents }) => [name, parents]))
  const { x, y, width, height, corners, edges } = useMemo(() => layOut(nodes, room), [shape, room])
  const scale = Math.max(minScale, Math.min(1, room / width))
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it.
    <div ref={box} class="graph" tabIndex={0}>
      <svg
        role="img"
        aria-label="The graph of the nodes"
        viewBox={`${x} ${y} ${width} ${height}`}
        width={Math.floor(width * scale)}
        height={Math.floor(height * scale)}
      >
        <marker
          id="arrow"
          viewBox="0 0 8 8"
          refX="8"
          refY="4"
          markerWidth="6"
          markerHeight="6"
          orient="auto"
        >
          <path d="M0,0 L8,4 L0,8 z" />
        </marker>
        {edges.map((edge) => (
          <path key={edge} class="edge" d={edge} marker-end="url(#arrow)" />
        ))}
        {nodes.map((node, position) => (
          <g
            key={node.name}
            transform={`translate(${corners[position]?.x} ${corners[position]?.y})`}
          >
            <NodeBox node={node} />
          </g>
        ))}
      </svg>
    </div>
  )
}

/** Siblings' names tend to differ at one end or the other. */
function shortened(name: string): string {
  const half = maxNameChars / 2
  return name.length > maxNameChars ? `${name.slice(0, half)}…${name.slice(1 - half)}` : name
}

function NodeBox({ node: { name, kind, stats } }: { node: MeasuredNode }) {
  const errors = stats?.errors ?? 0
  const right = nodeSize.width - 12
  return (
    <g class={errors > 0 ? 'node failing' : 'node'}>
      <title>{name}</title>
      <rect {...nodeSize} rx="8" />
      <text class="name" x="12" y="22">
        {shortened(name)}
      </text>
      <text x="12" y="38">
        {kind}
      </text>
      <text class="time" x="12" y="57">
        {formatMs(stats && inMs(meanOf(stats.durationSeconds)))}
      </text>
      <text class="errors" x={right} y="57" text-anchor="end">
        {counted(errors, 'error')}
      </text>
    </g>
  )
}

const nodeSize = { width: 152, height: 68 }
const margin = 2

interface Point {
  readonly x: number
  readonly y: number
}

/** From left to right if that fits, and otherwise the narrower way. */
function layOut(nodes: readonly WorkflowNode[], room: number) {
  const across = layOutTowards(nodes, 'LR')
  if (across.width <= room) return across
  const down = layOutTowards(nodes, 'TB')
  return down.width < across.width ? down : across
}

/** Gives the frame, each node's top left corner, and each edge's SVG path. */
function layOutTowards(nodes: readonly WorkflowNode[], rankdir: 'LR' | 'TB') {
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

function frameAround(points: readonly Point[]) {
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
