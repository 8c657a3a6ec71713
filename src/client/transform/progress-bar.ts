import type { Tally } from './tally.js'

type Terminal = Pick<NodeJS.WriteStream, 'write' | 'isTTY' | 'columns'>

const redrawMs = 200
const plainLineMs = 10_000
const barWidth = 20
const clearLine = '\r\x1b[K'

/** A bar on a terminal, and elsewhere a plain line now and then. */
export class ProgressBar {
  readonly #isLive: boolean
  #timer: NodeJS.Timeout | undefined

  constructor(private readonly terminal: Terminal) {
    this.#isLive = terminal.isTTY === true && process.env.TERM !== 'dumb'
  }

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
      this.#show(share, figures.filter(Boolean).join(', '))
    }
    if (this.#isLive) draw()
    this.#timer = setInterval(draw, this.#isLive ? redrawMs : plainLineMs).unref()
  }

  /** A line that stays, above the bar. */
  tell(notice: string): void {
    this.terminal.write(`${this.#isLive ? clearLine : ''}${notice}\n`)
  }

  stop(): void {
    clearInterval(this.#timer)
    if (this.#isLive) this.terminal.write(clearLine)
  }

  #show(share: number, figures: string): void {
    if (!this.#isLive) {
      this.tell(figures)
      return
    }
    const bar = '#'.repeat(Math.floor(share * barWidth)).padEnd(barWidth, '-')
    // A line that wraps could not be drawn over.
    const width = (this.terminal.columns || 80) - 1
    this.terminal.write(clearLine + `[${bar}] ${figures}`.slice(0, width))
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
