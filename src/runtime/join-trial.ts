import type { Declaration } from '../core/handler.js'
import type { Logger } from '../core/logger.js'
import type { Tensors } from '../core/tensor.js'
import type { Item } from './collate.js'
import { tryJoining } from './join-check.js'
import type { OnnxSession } from './session.js'

/** A check doubles a batch's work, so one that keeps telling nothing is given up. */
const mostTries = 20

/**
 * The joining check on real requests, for a model that it could not be made on at load. Until it
 * has passed, callers get the answers of single runs.
 */
export class JoinTrial {
  #triesLeft = mostTries
  #hasPassed = false

  constructor(
    private readonly session: OnnxSession,
    private readonly declaration: Declaration,
    private readonly onCpu: boolean,
    private readonly logger: Logger,
  ) {}

  get hasPassed(): boolean {
    return this.#hasPassed
  }

  async runApart(items: readonly Item[]): Promise<Tensors[]> {
    const { session, declaration, onCpu, logger } = this
    const runs = []
    for (const item of items)
      runs.push({ item, outputs: await session.runChecked(item.inputs, declaration.outputs) })
    if (this.#triesLeft > 0) {
      const { kind, reason } = await tryJoining(
        session,
        declaration,
        { runs, shortfall: undefined },
        onCpu,
      )
      this.#hasPassed = kind === 'safe'
      this.#triesLeft = kind === 'untested' ? this.#triesLeft - 1 : 0
      if (!this.#hasPassed && this.#triesLeft === 0)
        logger.warn(`This worker runs requests one at a time: ${reason}.`)
    }
    return runs.map(({ outputs }) => outputs)
  }
}
