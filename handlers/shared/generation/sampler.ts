// Chooses a token from a step's logits: greedily, or by temperature and the cutoffs.
import { badRequest } from '../../../src/base/core/errors.js'
import { LogitsProcessor, type SamplingContext } from './logits-processor.js'
import type { Parameters } from './parameters.js'

/** Shared between samplers, since sampling is synchronous. */
let workspace = new Float32Array(0)

/** Chooses one candidate's tokens. */
export class Sampler {
  readonly #processor: LogitsProcessor

  constructor(
    private readonly context: SamplingContext,
    private readonly noise: GumbelNoise,
  ) {
    this.#processor = new LogitsProcessor(context)
  }

  choose(logits: Float32Array): number {
    const { parameters } = this.context
    const { temperature = 0 } = parameters
    if (workspace.length !== logits.length) workspace = new Float32Array(logits.length)
    const scores = workspace
    scores.set(logits)
    this.#processor.apply(scores)
    let token = highestIn(scores)
    const highest = scores[token] as number
    if (!Number.isFinite(highest)) throw noTokenError(logits)
    if (temperature > 0) {
      for (let id = 0; id < scores.length; id++) {
        scores[id] = ((scores[id] as number) - highest) / temperature
      }
      const floor = lowestKept(scores, parameters)
      applyRareCutoffs(scores, floor, parameters)
      token = this.noise.draw(scores, floor)
    }
    this.#processor.add(token)
    return token
  }
}

function noTokenError(logits: Float32Array): Error {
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

// The Gumbel-max trick: each token gets Gumbel noise, and the highest sum wins. That is an exact draw
// from the softmax. Batching moves logits in their last digits, which changes the winner only if the
// two best are that close; a walk along cumulative sums would feel the error of every token.

/** The noise of one candidate: the same for a seed, whatever else is running. */
export class GumbelNoise {
  #low: number
  #high: number

  constructor(seed: number, candidate: number) {
    this.#low = mix(seed >>> 0) ^ mix(candidate + 0x51ed270b)
    this.#high = mix(Math.floor(seed / 2 ** 32) ^ mix(candidate ^ 0x2545f491))
  }

  /** The winner among the tokens whose score is `floor` or more. */
  draw(scores: Float32Array, floor: number): number {
    this.#low = mix(this.#low + 0x9e3779b9)
    this.#high = mix(this.#high + this.#low)
    const [low, high] = [this.#low, this.#high]
    let [winner, best] = [-1, -Infinity]
    for (let token = 0; token < scores.length; token++) {
      const score = scores[token] as number
      if (!(score >= floor)) continue
      const bits = mix(mix(token ^ low) + high)
      // The noise is at most this, which spares nearly every token its two logarithms.
      if (score + (Math.clz32(bits) + 1) * Math.LN2 <= best) continue
      const sum = score - Math.log(-Math.log1p(-((bits >>> 0) + 0.5) / 2 ** 32))
      if (sum > best) [winner, best] = [token, sum]
    }
    return winner
  }
}

/** MurmurHash3's finaliser. */
function mix(value: number): number {
  let bits = Math.imul(value ^ (value >>> 16), 0x85ebca6b)
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35)
  return bits ^ (bits >>> 16)
}

// Where top_k, top_p and min_p cut a vocabulary off. Sorting it would cost as much as a small
// model's step, so scores are put in bins and only the bin at the border is sorted.

const binsPerUnit = 16
const bins = new Float64Array(1024)

/**
 * The lowest score that stays. `scores` are log-probabilities, shifted so that the highest is 0.
 * As in transformers, top_p is a share of what top_k has left, and ties stay together.
 */
export function lowestKept(scores: Float32Array, cutoffs: Parameters): number {
  const { top_k = 0, top_p = 1, min_p = 0 } = cutoffs
  let floor = -Infinity
  if (top_k > 0) floor = thresholdOf(scores, floor, false, () => top_k)
  if (top_p < 1) floor = thresholdOf(scores, floor, true, (total) => total * top_p)
  return Math.max(floor, Math.log(min_p))
}

/** The rarer cutoffs, each on what the one before has left. A dropped token's score is -Infinity. */
function applyRareCutoffs(scores: Float32Array, floor: number, cutoffs: Parameters): void {
  const { typical_p = 1, epsilon_cutoff = 0, eta_cutoff = 0 } = cutoffs
  const keep = (
    choose: (probabilities: Probability[], entropy: number) => (it: Probability) => boolean,
  ): void => {
    const probabilities = probabilitiesOf(scores, floor)
    const entropy = probabilities.reduce((sum, { p }) => sum - p * Math.log(p), 0)
    const stays = choose(probabilities, entropy)
    for (const it of probabilities) if (!stays(it)) scores[it.token] = -Infinity
  }
  const atLeast = (
    probabilities: readonly Probability[],
    min: number,
  ): ((it: Probability) => boolean) => {
    const best = probabilities.reduce((max, { p }) => Math.max(max, p), 0)
    return ({ p }) => p >= Math.min(min, best)
  }
  if (typical_p < 1) {
    keep((probabilities, entropy) => {
      const gap = ({ p }: Probability): number => Math.abs(Math.log(p) + entropy)
      let missing = typical_p
      for (const it of probabilities.sort((one, other) => gap(one) - gap(other))) {
        missing -= it.p
        if (missing <= 0) return (other) => gap(other) <= gap(it)
      }
      return () => true
    })
  }
  if (epsilon_cutoff > 0 && epsilon_cutoff < 1)
    keep((probabilities) => atLeast(probabilities, epsilon_cutoff))
  if (eta_cutoff > 0 && eta_cutoff < 1) {
    keep((probabilities, entropy) =>
      atLeast(probabilities, Math.min(eta_cutoff, Math.sqrt(eta_cutoff) * Math.exp(-entropy))),
    )
  }
}

interface Probability {
  readonly token: number
  readonly p: number
}

function probabilitiesOf(scores: Float32Array, floor: number): Probability[] {
  // Below this, a probability rounds to 0.
  const lowest = Math.max(floor, -700)
  const tokens = [...scores.keys()].filter((token) => (scores[token] as number) >= lowest)
  const total = tokens.reduce((sum, token) => sum + Math.exp(scores[token] as number), 0)
  return tokens.map((token) => ({ token, p: Math.exp(scores[token] as number) / total }))
}

/** Goes down from the highest score until the tokens, or their probabilities, reach `goalOf`. */
function thresholdOf(
  scores: Float32Array,
  floor: number,
  isWeighted: boolean,
  goalOf: (total: number) => number,
): number {
  bins.fill(0)
  for (let token = 0; token < scores.length; token++) {
    const score = scores[token] as number
    if (score >= floor) (bins[binOf(score)] as number) += isWeighted ? Math.exp(score) : 1
  }
  let missing = goalOf(bins.reduce((sum, weight) => sum + weight))
  let bin = 0
  for (; bin < bins.length && (bins[bin] as number) < missing; bin++) missing -= bins[bin] as number
  const members: number[] = []
  for (let token = 0; token < scores.length; token++) {
    const score = scores[token] as number
    if (score >= floor && binOf(score) === bin) members.push(score)
  }
  for (const score of Float32Array.from(members).sort().reverse()) {
    missing -= isWeighted ? Math.exp(score) : 1
    if (missing <= 1e-12) return score
  }
  return floor
}

function binOf(score: number): number {
  return Math.min(-score * binsPerUnit, bins.length - 1) | 0
}
