import { StatusLine } from '../status-line.js'
import type { Tally } from './tally.js'

const barWidth = 20

/** A bar on a terminal, and elsewhere a plain line now and then. */
export class ProgressBar extends StatusLine {
  #timer: NodeJS.Timeout | undefined

  start(tally: Tally, totalBytes: number): void {
    const startedMs = performance.now()
    const draw = (): void => {
      const share = Math.min(tally.bytes / (totalBytes || 1), 1)
      const bytesPerMs = (tally.bytes - tally.skippedBytes) / (performance.now() - startedMs)
      const leftMs = Math.max(totalBytes - tally.bytes, 0) / bytesPerMs
      const figures = [
        `${Math.floor(share * 100)}%`,
        counted(tally.records, 'record'),
        tally.failed > 0 && `${tally.failed.toLocaleString('en')} failed`,
        Number.isFinite(leftMs) && `${duration(leftMs)} left`,
      ]
      const bar = `[${'#'.repeat(Math.floor(share * barWidth)).padEnd(barWidth, '-')}] `
      this.draw((this.isLive ? bar : '') + figures.filter(Boolean).join(', '))
    }
    if (this.isLive) draw()
    this.#timer = setInterval(draw, this.intervalMs).unref()
  }

  stop(): void {
    clearInterval(this.#timer)
    this.clear()
  }
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`
}

function duration(milliseconds: number): string {
  const seconds = Math.ceil(milliseconds / 1000)
  if (seconds < 120) return `${seconds} s`
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`
}
