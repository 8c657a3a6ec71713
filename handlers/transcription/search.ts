// Finds the tokens of one window: by transformers' beam search, or one token at a time.

import { randomInt } from 'node:crypto'
import { GumbelNoise, logProbability, lowestKept } from '../shared/generation/sampler.js'
import type { Step } from './graphs.js'
import type { Restrict } from './token-rules.js'

export interface Search {
  readonly beams: number
  /** Above 0, tokens are drawn at random, with no beams. */
  readonly temperature: number
  readonly lengthPenalty: number
  readonly earlyStopping: boolean | 'never'
  readonly maxTokens: number
  readonly endToken: number
  readonly restrict: Restrict
  onProgress(): Promise<void>
}

export interface Hypothesis {
  /** With the end token, if one came. */
  readonly tokens: readonly number[]
  readonly logProbability: number
}

interface Candidate {
  readonly row: number
  readonly token: number
  readonly logProbability: number
}

/** What transformers samples from, unless it is told otherwise. */
const topK = 50

export async function search(first: Step, settings: Search): Promise<Hypothesis> {
  const { temperature, lengthPenalty, maxTokens, endToken } = settings
  const beams = temperature > 0 ? 1 : settings.beams
  const earlyStopping = beams === 1 || settings.earlyStopping
  const noise = temperature > 0 ? new GumbelNoise(randomInt(2 ** 47), 0) : undefined
  const scoreOf = (it: Hypothesis, length = it.tokens.length): number =>
    it.logProbability / length ** lengthPenalty
  let running: Hypothesis[] = [{ tokens: [], logProbability: 0 }]
  let finished: Hypothesis[] = []
  for (let step = first, length = 1; ; length++) {
    // Twice as many as are needed, since each beam may have ended.
    const candidates = bestCandidates(step, running, 2 * beams, settings, noise)
    const kept: (Candidate & Hypothesis)[] = []
    for (const [rank, candidate] of candidates.entries()) {
      const tokens = [...(running[candidate.row]?.tokens ?? []), candidate.token]
      const hasEnded = candidate.token === endToken || length >= maxTokens
      if (hasEnded && rank < beams) finished.push({ ...candidate, tokens })
      else if (!hasEnded && kept.length < beams) kept.push({ ...candidate, tokens })
    }
    running = kept
    finished = finished.sort((one, other) => scoreOf(other) - scoreOf(one)).slice(0, beams)

    const [leader, worst] = [running[0], finished[beams - 1]]
    const bestLength = earlyStopping === 'never' && lengthPenalty > 0 ? maxTokens : length
    const isOver =
      leader === undefined ||
      (worst && (earlyStopping === true || scoreOf(leader, bestLength) <= scoreOf(worst)))
    if (isOver) break
    await settings.onProgress()
    step = await step.next(
      kept.map(({ row }) => row),
      kept.map(({ token }) => token),
    )
  }
  if (finished[0] !== undefined) return finished[0]
  throw new Error('The model gave no finite logits. If it is a float16 export, try float32.')
}

/** The likeliest ways to go on, best first. With `noise`, it is the one that was drawn. */
function bestCandidates(
  step: Step,
  running: readonly Hypothesis[],
  count: number,
  { restrict, temperature }: Search,
  noise: GumbelNoise | undefined,
): Candidate[] {
  const best: Candidate[] = []
  for (const [row, beam] of running.entries()) {
    const logits = step.logitsAt(row)
    // As in transformers, banned tokens keep their share of the probability.
    const offset = beam.logProbability + logProbability(logits, 0) - (logits[0] as number)
    restrict(logits, beam.tokens)
    if (noise !== undefined) {
      const token = draw(logits, temperature, noise)
      return token < 0 ? [] : [{ row, token, logProbability: offset + (logits[token] as number) }]
    }
    let floor = best[count - 1]?.logProbability ?? -Infinity
    for (let token = 0; token < logits.length; token++) {
      const total = offset + (logits[token] as number)
      if (!(total > floor)) continue
      const place = best.findLastIndex((it) => it.logProbability >= total) + 1
      best.splice(place, 0, { row, token, logProbability: total })
      if (best.length > count) best.pop()
      floor = best[count - 1]?.logProbability ?? -Infinity
    }
  }
  return best
}

function draw(logits: Float32Array, temperature: number, noise: GumbelNoise): number {
  const highest = logits.reduce((max, logit) => Math.max(max, logit))
  const scores = logits.map((logit) => (logit - highest) / temperature)
  return noise.draw(scores, lowestKept(scores, { top_k: topK }))
}
