import { badRequest } from '../../../src/base/core/errors.js'
import { dropUnusual, lowestKept } from './cutoffs.js'
import type { Dice } from './draw.js'
import { type TokenContext, TokenRules } from './token-rules.js'

/** Shared, since a choice is made without a pause. */
let workspace = new Float32Array(0)

/** Chooses one candidate's tokens. */
export class Sampler {
  readonly #rules: TokenRules

  constructor(
    private readonly context: TokenContext,
    private readonly dice: Dice,
  ) {
    this.#rules = new TokenRules(context)
  }

  choose(logits: Float32Array): number {
    const { parameters } = this.context
    const { temperature = 0 } = parameters
    if (workspace.length !== logits.length) workspace = new Float32Array(logits.length)
    const scores = workspace
    scores.set(logits)
    this.#rules.apply(scores)
    let token = highestIn(scores)
    const highest = scores[token] as number
    if (!Number.isFinite(highest)) throw noChoice(logits)
    if (temperature > 0) {
      for (let id = 0; id < scores.length; id++) {
        scores[id] = ((scores[id] as number) - highest) / temperature
      }
      const floor = lowestKept(scores, parameters)
      dropUnusual(scores, floor, parameters)
      token = this.dice.draw(scores, floor)
    }
    this.#rules.add(token)
    return token
  }
}

function noChoice(logits: Float32Array): Error {
  return Number.isFinite(logits[highestIn(logits)])
    ? badRequest('The parameters leave no token to choose. Ban fewer, or lower the penalties.')
    : new Error('The model gave no finite logits. If it is a float16 export, try float32.')
}

/** Under the model's own distribution, before any parameter has changed it. */
export function logProbability(logits: Float32Array, token: number): number {
  const highest = logits[highestIn(logits)] as number
  let sum = 0
  for (let id = 0; id < logits.length; id++) {
    const score = (logits[id] as number) - highest
    if (score > -25) sum += Math.exp(score)
  }
  return (logits[token] as number) - highest - Math.log(sum)
}

function highestIn(scores: Float32Array): number {
  let [best, highest] = [0, -Infinity]
  for (let id = 0; id < scores.length; id++) {
    if ((scores[id] as number) <= highest || Number.isNaN(scores[id])) continue
    best = id
    highest = scores[id] as number
  }
  return best
}
