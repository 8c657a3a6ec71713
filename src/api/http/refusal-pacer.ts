const perTurn = 2
/** Only clients that pipeline can get this far ahead. */
const mostHeld = 8192

/**
 * Sends a few refusals in each turn of the event loop. A turn brings one new connection and one batch
 * from each worker, so hundreds of clients that retry at once must not make it long. They wait no
 * longer here than they would for a long turn.
 */
export class RefusalPacer {
  readonly #held: (() => void)[] = []
  #sentThisTurn = 0

  refuse(send: () => void): void {
    this.#held.push(send)
    this.#sendSome()
    if (this.#held.length > mostHeld) this.#held.shift()?.()
  }

  #sendSome(): void {
    while (this.#held.length > 0 && this.#sentThisTurn < perTurn) {
      if (this.#sentThisTurn++ === 0) setImmediate(this.#endTurn)
      this.#held.shift()?.()
    }
  }

  readonly #endTurn = (): void => {
    this.#sentThisTurn = 0
    this.#sendSome()
  }
}
