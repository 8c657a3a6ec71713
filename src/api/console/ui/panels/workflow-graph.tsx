import { useMemo } from 'preact/hooks'
import type { NodeStats } from '../../../../base/core/stats.js'
import type { WorkflowNode } from '../api/answers.js'
import { counted, formatMs } from '../format.js'
import { inMs, meanOf } from '../live/activity.js'
import { useWidth } from '../parts/use-width.js'
import { layOut, nodeSize } from './graph-layout.js'

export interface MeasuredNode extends WorkflowNode {
  readonly stats: NodeStats | undefined
}

const mostNameChars = 16
/** Any smaller could not be read, so the graph then scrolls. */
const leastScale = 0.7

/** The table beside it has the same in words. */
export function WorkflowGraph({ nodes }: { nodes: readonly MeasuredNode[] }) {
  const [box, room] = useWidth()
  const shape = JSON.stringify(nodes.map(({ name, parents }) => [name, parents]))
  const { x, y, width, height, corners, edges } = useMemo(() => layOut(nodes, room), [shape, room])
  const scale = Math.max(leastScale, Math.min(1, room / width))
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
  const half = mostNameChars / 2
  return name.length > mostNameChars ? `${name.slice(0, half)}…${name.slice(1 - half)}` : name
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
