// A panel of bars for each workload. A bar is the median, and the line across its end is the range.
import { formatFigure, headings, ranked } from './ranking.js'
import { type Entries, medianOf, type Results, valuesOf } from './results.js'
import type { Workload } from './workloads.js'

const columns = 3
const panelWidth = 340
const bars = { left: 130, width: 145, top: 52, step: 20 }
const ceilings = ['echo', 'loop']

export function drawChart(
  { machine, workloads: all }: Results,
  workloads: readonly Workload[],
): string {
  const mostBars = Math.max(0, ...Object.values(all).map((entries) => Object.keys(entries).length))
  const panel = { width: panelWidth, height: bars.top + (mostBars + 1) * bars.step }
  const panels = workloads
    .filter(({ name }) => name in all)
    .map((workload, position) => {
      const x = 12 + (position % columns) * panel.width
      const y = 8 + Math.floor(position / columns) * panel.height
      const parts = drawPanel(workload, all[workload.name] ?? {})
      return [`<g transform="translate(${x} ${y})">`, ...parts, '</g>'].join('\n')
    })
  const width = columns * panel.width + 12
  const height = Math.ceil(panels.length / columns) * panel.height + 28
  const caption = `${machine.cores} cores of ${machine.cpu}. Bars are medians, and lines are the range of the rounds.`
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="12" fill="#1f2328">`,
    '<title>ortserve and its peers, at each workload</title>',
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    ...panels,
    text(12, height - 12, caption, 'fill="#59636e"'),
    '</svg>\n',
  ].join('\n')
}

function drawPanel({ title, metrics: [metric] }: Workload, entries: Entries): string[] {
  const rows = ranked(entries, metric)
  const largest = Math.max(...rows.flatMap(([, entry]) => valuesOf(entry, metric)))
  const xOf = (value: number): number => Math.round(bars.left + (value / largest) * bars.width)
  const unit = `${headings[metric]}: ${metric === 'rate' ? 'more' : 'less'} is better`
  return [
    text(0, 18, title, 'font-size="14" font-weight="bold"'),
    text(0, 36, unit, 'fill="#59636e"'),
    ...rows.flatMap(([name, entry], position) => {
      const y = bars.top + position * bars.step
      const withoutVersion = entry.title.replace(/ (\(.*|\d+\.\d.*)$/, '')
      const label = text(bars.left - 6, y + 11, withoutVersion, 'text-anchor="end"')
      const values = valuesOf(entry, metric)
      if (values.length === 0) return [label, text(bars.left, y + 11, 'failed')]
      const middle = medianOf(entry, metric)
      const [low, high] = [xOf(Math.min(...values)), xOf(Math.max(...values))]
      const length = Math.max(1, xOf(middle) - bars.left)
      return [
        label,
        `<rect x="${bars.left}" y="${y}" width="${length}" height="14" fill="${colourOf(name)}"/>`,
        `<path d="M${low} ${y + 7}H${high}" stroke="#1f2328"/>`,
        text(high + 5, y + 11, formatFigure(middle)),
      ]
    }),
  ]
}

function colourOf(name: string): string {
  if (name.startsWith('ortserve')) return '#2f81f7'
  return ceilings.includes(name) ? '#dde2e7' : '#9aa4af'
}

function text(x: number, y: number, content: string, attributes = ''): string {
  const escaped = content.replaceAll('&', '&amp;').replaceAll('<', '&lt;')
  return `<text x="${x}" y="${y}"${attributes && ` ${attributes}`}>${escaped}</text>`
}
