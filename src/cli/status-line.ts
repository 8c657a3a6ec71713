const clearLine = '\r\x1b[K'

/** A line of progress. It is redrawn in place on a terminal, and printed periodically elsewhere. */
export class StatusLine {
  readonly isLive: boolean
  #shownAt = performance.now()

  constructor(private readonly terminal: NodeJS.WriteStream) {
    this.isLive = terminal.isTTY === true && process.env.TERM !== 'dumb'
  }

  get intervalMs(): number {
    return this.isLive ? 200 : 10_000
  }

  /** Draws, at most once in each `intervalMs`. */
  update(text: string): void {
    if (performance.now() - this.#shownAt >= this.intervalMs) this.draw(text)
  }

  draw(text: string): void {
    this.#shownAt = performance.now()
    // A line that wraps could not be drawn over.
    if (this.isLive)
      this.terminal.write(clearLine + text.slice(0, (this.terminal.columns || 80) - 1))
    else this.print(text)
  }

  /** Prints a line that stays. */
  print(text: string): void {
    this.terminal.write(`${this.isLive ? clearLine : ''}${text}\n`)
  }

  clear(): void {
    if (this.isLive) this.terminal.write(clearLine)
  }
}

/** Prints a notice to stderr, in place of any status line there. */
export function notify(text: string): void {
  new StatusLine(process.stderr).print(text)
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`
}

/** A handler's message must not send control codes to the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}+/gu, ' ')
}
