import type { Standing } from '../api/answers.js'
import { formatNumber, formatPercent, noValue } from '../format.js'
import { Badge } from '../parts/badge.js'
import { type Column, Table } from '../parts/table.js'

const shareColumns: Column<Standing>[] = [
  { title: 'Version', kind: 'wide', cell: ({ version }) => <b>{version}</b> },
  {
    title: 'Status',
    cell: ({ status, retired }) => (
      <>
        <Badge state={status} />
        {retired && <small>{retired.reason}</small>}
      </>
    ),
  },
  { title: 'Traffic', kind: 'figure', cell: ({ percent }) => formatPercent(percent) },
]

const ratingColumns: Column<Standing>[] = [
  { title: 'Battles', kind: 'figure', cell: ({ battles }) => formatNumber(battles) },
  {
    title: 'Won',
    kind: 'figure',
    cell: ({ winRatio }) => formatPercent(winRatio && winRatio * 100),
  },
  { title: 'Rating', kind: 'figure', cell: ({ rating }) => formatNumber(rating) },
  {
    title: '95% interval',
    kind: 'figure',
    cell: ({ ratingInterval }) => ratingInterval?.map(formatNumber).join(' to ') ?? noValue,
  },
]

/** Each version's share of the traffic, and its rating. */
export function Standings({ versions }: { versions: readonly Standing[] }) {
  const isRated = versions.some(({ battles }) => battles > 0)
  return (
    <>
      <Table
        label="Versions"
        rows={versions}
        keyOf={({ version }) => version}
        columns={isRated ? [...shareColumns, ...ratingColumns] : shareColumns}
      />
      {!isRated && versions.length > 1 && (
        <p class="muted">
          No ratings yet. Say which of two answers won with <code>POST /feedback</code> on the
          inference port.
        </p>
      )}
    </>
  )
}
