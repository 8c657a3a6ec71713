import { lowestKept } from './cutoffs.js'
import type { Dice } from './draw.js'
import type { Parameters } from './parameters.js'

export interface SamplerRules {
  readonly parameters: Parameters
  readonly temperature: number
  readonly bannedTokens: readonly number[]
  /** The prompt's tokens, which `repetition_penalty` counts as seen. */
  readonly seenTokens: ReadonlySet<number>
}

/** Shared, since a choice is made without a pause. */
let workspace = new Float32Array(0)

/** Chooses one candidate's tokens, and remembers them for the penalties. */
export class Sampler {
  readonly #rules: SamplerRules
  readonly #dice: Dice
  readonly #counts = new Map<number, number>()

  constructor(rules: SamplerRules, dice: Dice) {
    this.#rules = rules
    this.#dice = dice
  }

  choose(logits: Float32Array): number {
    const { temperature, parameters } = this.#rules
    const scores = this.#adjusted(logits)
    let token = highestIn(scores)
    const highest = scores[token] as number
    if (!Number.isFinite(highest)) {
      throw new Error('The model gave no finite logits. If it is a float16 export, try float32.')
    }
    if (temperature > 0) {
      for (let id = 0; id < scores.length; id++) {
        scores[id] = ((scores[id] as number) - highest) / temperature
      }
      token = this.#dice.draw(scores, lowestKept(scores, parameters))
    }
    this.#counts.set(token, (this.#counts.get(token) ?? 0) + 1)
    return token
  }

  #adjusted(logits: Float32Array): Float32Array {
    const { parameters, bannedTokens, seenTokens } = this.#rules
    const { repetition_penalty = 1, presence_penalty = 0, frequency_penalty = 0 } = parameters
    if (workspace.length !== logits.length) workspace = new Float32Array(logits.length)
    const scores = workspace
    scores.set(logits)
    if (repetition_penalty !== 1) {
      for (const id of [...seenTokens, ...this.#counts.keys()]) {
        const logit = logits[id] as number
        scores[id] = logit > 0 ? logit / repetition_penalty : logit * repetition_penalty
      }
    }
    for (const [id, times] of this.#counts) {
      ;(scores[id] as number) -= presence_penalty + frequency_penalty * times
    }
    for (const [id, bias] of Object.entries(parameters.logit_bias ?? {})) {
      ;(scores[Number(id)] as number) += bias
    }
    for (const id of bannedTokens) scores[id] = -Infinity
    return scores
  }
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
