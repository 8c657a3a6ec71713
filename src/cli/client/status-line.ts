export type Terminal = Pick<NodeJS.WriteStream, 'write' | 'isTTY' | 'columns'>

const clearLine = '\r\x1b[K'

/** A line that is drawn over on a terminal, and elsewhere printed now and then. */
export class StatusLine {
  readonly isLive: boolean
  #shownAt = performance.now()

  constructor(private readonly terminal: Terminal) {
    this.isLive = terminal.isTTY === true && process.env.TERM !== 'dumb'
  }

  get intervalMs(): number {
    return this.isLive ? 200 : 10_000
  }

  /** Unless the last was drawn too short a while ago. */
  update(text: string): void {
    if (performance.now() - this.#shownAt >= this.intervalMs) this.draw(text)
  }

  draw(text: string): void {
    this.#shownAt = performance.now()
    // A line that wraps could not be drawn over.
    if (this.isLive)
      this.terminal.write(clearLine + text.slice(0, (this.terminal.columns || 80) - 1))
    else this.tell(text)
  }

  /** A line that stays. */
  readonly tell = (notice: string): void => {
    this.terminal.write(`${this.isLive ? clearLine : ''}${notice}\n`)
  }

  clear(): void {
    if (this.isLive) this.terminal.write(clearLine)
  }
}

/** A handler's message must not steer the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}+/gu, ' ')
}
