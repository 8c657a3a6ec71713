import type { Block } from './block.js'
import type { Network } from './network.js'

/**
 * A prompt's candidates on one copy of its cache. They run as the next tokens of a single sequence,
 * in which each is kept from seeing the others. A step then reads the prompt once, and not once each.
 */
export class Fork<Row> {
  readonly #block: Block<undefined>
  readonly #promptTokens: number
  /** Whose each cached token after the prompt is. */
  readonly #owners: Row[] = []
  #steps = 0

  constructor(
    prompt: Block<undefined>,
    public rows: readonly Row[],
  ) {
    this.#block = prompt
    this.#promptTokens = prompt.held
  }

  get held(): number {
    return this.#block.held
  }

  /** Adds one token to each row, and gives each row's logits. */
  step(network: Network, ids: readonly number[]): Promise<Float32Array[]> {
    const { rows } = this
    const [start, owners] = [this.#promptTokens, [...this.#owners]]
    this.#owners.push(...rows)
    return network.branch(this.#block, ids, {
      position: start + this.#steps++,
      sees: (row, column) => column < start || owners[column - start] === rows[row],
    })
  }
}
