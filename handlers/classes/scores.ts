import type { Activation as GraphActivation } from '../../src/core/handler.js'

type Scores = Float32Array | Float64Array

/** Each takes all the scores of one answer, and gives the function from a score to its probability. */
export const activations = {
  softmax(scores: Scores) {
    let highest = -Infinity
    for (const score of scores) highest = Math.max(highest, score)
    let total = 0
    for (const score of scores) total += Math.exp(score - highest)
    return (score: number) => Math.exp(score - highest) / total
  },
  sigmoid: () => (score: number) => 1 / (1 + Math.exp(-score)),
  none: () => (score: number) => score,
} satisfies Record<string, (scores: Scores) => (score: number) => number>

export type Activation = keyof typeof activations

/** What is left to apply after the graph's own activation. Undefined for logits. */
export function activationAfter(
  inGraph: GraphActivation | undefined,
  samples: readonly Scores[],
): Activation | undefined {
  if (inGraph === 'log_softmax') return 'softmax'
  if (inGraph !== undefined && inGraph !== 'tanh') return 'none'
  // Some weights make probabilities with no operator to show it, as a forest's leaves do.
  const vary = new Set(samples.map((scores) => scores.join())).size > 1
  return vary && samples.every(areProbabilities) ? 'none' : undefined
}

/** The tolerance allows for a softmax in half precision. */
export function areProbabilities(scores: Scores): boolean {
  let total = 0
  for (const score of scores) {
    if (!(score >= 0)) return false
    total += score
  }
  return scores.length > 1 && Math.abs(total - 1) < 0.005
}

/** The `limit` highest scores with their indices, highest first. Ties keep their order. */
export function highestScores(scores: Scores, limit: number): { index: number; score: number }[] {
  const best: { index: number; score: number }[] = []
  let lowestKept = -Infinity
  for (let index = 0; index < scores.length; index++) {
    const score = scores[index] as number
    if (Number.isNaN(score)) throw new Error('The model gave NaN for this input.')
    if (best.length === limit && score <= lowestKept) continue
    best.splice(best.findLastIndex((kept) => kept.score >= score) + 1, 0, { index, score })
    if (best.length > limit) best.pop()
    lowestKept = best.at(-1)?.score ?? lowestKept
  }
  return best
}
