import type { Block } from './block.js'
import type { Network } from './network.js'

/**
 * A prompt's candidates on one copy of its cache. They run as the next tokens of a single sequence,
 * in which each is kept from seeing the others. A step then reads the prompt once, and not once each.
 */
export class Fork<Row> {
  readonly #promptTokens: number
  /** Whose each cached token after the prompt is. */
  readonly #owners: Row[] = []
  #steps = 0

  constructor(
    private readonly block: Block,
    public rows: readonly Row[],
  ) {
    this.#promptTokens = block.held
  }

  get held(): number {
    return this.block.held
  }

  /** Adds one token to each row, and gives each row's logits. */
  step(network: Network, ids: readonly number[]): Promise<Float32Array[]> {
    const { rows } = this
    const [start, owners] = [this.#promptTokens, [...this.#owners]]
    this.#owners.push(...rows)
    const sees = (row: number, column: number): boolean =>
      column < start || owners[column - start] === rows[row]
    const branching = { position: start + this.#steps++, sees }
    return network.run(this.block, ids, 'masked', { branching })
  }
}
