import type { RefObject } from 'preact'
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks'
import uPlot from 'uplot'
import { formatNumber, formatTime } from '../format.js'

export interface Line {
  readonly name: string
  /** A colour of the theme. */
  readonly colour: 'first' | 'second' | 'bad'
  readonly values: readonly (number | null)[]
}

interface ChartProps {
  readonly title: string
  /** Seconds since 1970, or with `isStepped` a few labels that are set evenly apart. */
  readonly xs: readonly number[]
  readonly isStepped?: boolean
  readonly lines: readonly Line[]
}

const height = 140
const minSpanSec = 60
const dark = matchMedia('(prefers-color-scheme: dark)')

/** Its legend gives the last values, or those under the pointer, as text. */
export function Chart(props: ChartProps) {
  const { title, xs, isStepped, lines } = props
  const [box, width] = useWidth()
  const [pointed, setPointed] = useState<number | undefined>(undefined)
  const plot = useRef<uPlot | undefined>(undefined)
  const data: uPlot.AlignedData = [
    xs.map((x, position) => (isStepped ? position : x)),
    ...lines.map(({ values }) => [...values]),
  ]

  useEffect(() => {
    if (box.current === null || width === 0) return undefined
    const made = new uPlot(optionsFor(props, width, setPointed), data, box.current)
    const repaint = (): void => made.redraw(false, true)
    dark.addEventListener('change', repaint)
    plot.current = made
    return () => {
      dark.removeEventListener('change', repaint)
      plot.current = undefined
      made.destroy()
    }
  }, [width])
  useEffect(() => plot.current?.setData(data), [JSON.stringify(data)])

  return (
    <figure class="chart" aria-label={title}>
      <figcaption>
        <h3>{title}</h3>
        <ul>
          {lines.map(({ name, colour, values }) => (
            <li key={name} class={colour}>
              {name} <b>{formatNumber(values.at(pointed ?? -1))}</b>
            </li>
          ))}
        </ul>
      </figcaption>
      <div ref={box} class="plot" aria-hidden="true" />
    </figure>
  )
}

/** A canvas knows no CSS, so each paint looks the colour up. */
function themed(name: string, alpha = ''): () => string {
  return () => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim() + alpha
}

function optionsFor(
  { xs, isStepped, lines }: ChartProps,
  width: number,
  onPoint: (position: number | undefined) => void,
): uPlot.Options {
  const font = `11px ${getComputedStyle(document.body).fontFamily}`
  const axis = { font, stroke: themed('muted'), ticks: { show: false }, gap: 4 }
  const steps = {
    scale: { time: false, range: (): uPlot.Range.MinMax => [-0.25, xs.length - 0.75] },
    axis: { splits: () => [...xs.keys()], values: () => xs.map(String) },
  }
  const times = {
    scale: {
      // The range that uPlot offers for a single point is years wide.
      range: ({ data: [moments] }: uPlot): uPlot.Range.MinMax => {
        const end = moments[moments.length - 1] ?? Date.now() / 1000
        return [Math.min(moments[0] ?? end, end - minSpanSec), end]
      },
    },
    axis: {
      space: 84,
      values: (_: uPlot, splits: number[]) => splits.map((at) => formatTime(at * 1000)),
    },
  }
  const x = isStepped ? steps : times
  return {
    width,
    height,
    padding: [8, isStepped ? 4 : 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
    scales: { x: x.scale, y: { range: (_, __, max) => [0, (max || 1) * 1.1] } },
    axes: [
      { ...axis, ...x.axis, size: 24, grid: { show: false } },
      {
        ...axis,
        size: 44,
        space: 28,
        grid: { stroke: themed('line'), width: 1 },
        values: (_, splits) => splits.map(formatNumber),
      },
    ],
    series: [
      {},
      ...lines.map(
        ({ colour }, position): uPlot.Series => ({
          stroke: themed(colour),
          fill: position === 0 ? themed(colour, '18') : undefined,
          width: 1.75,
          points: { show: false, size: 5, fill: themed(colour), filter: isStepped ? all : alone },
        }),
      ),
    ],
  }
}

function all({ data }: uPlot): number[] {
  return Array.from(data[0], (_, at) => at)
}

/** A value between two gaps has no line to show it. */
function alone(plot: uPlot, series: number): number[] {
  const has = (at: number): boolean => typeof plot.data[series]?.[at] === 'number'
  return all(plot).filter((at) => has(at) && !has(at - 1) && !has(at + 1))
}

/** The width is 0 until the element is on the page. */
export function useWidth(): [box: RefObject<HTMLDivElement | null>, width: number] {
  const box = useRef<HTMLDivElement>(null)
  const [width, setWidth] = useState(0)
  useLayoutEffect(() => {
    const measure = (): void => setWidth(box.current?.clientWidth ?? 0)
    // Drawing within the observer's own turn would resize what it observes.
    const observer = new ResizeObserver(() => requestAnimationFrame(measure))
    if (box.current) observer.observe(box.current)
    measure()
    return () => observer.disconnect()
  }, [])
  return [box, width]
}
