// From the start and end logits of each window to answers, by the rules of transformers 4's pipeline.

import { hash } from 'node:crypto'
import { activations, highestScores } from '../shared/classification/classifier.js'
import type { TokenizedText, TokenRange } from '../shared/text/tokenized-text.js'

export interface Search {
  readonly topK: number
  /** In tokens. */
  readonly maxAnswerLength: number
  readonly alignsToWords: boolean
  readonly allowsNoAnswer: boolean
}

interface Span {
  readonly score: number
  readonly start: number
  readonly end: number
}

export interface WindowSpans {
  readonly spans: readonly Span[]
  /** The probability that the window has no answer. */
  readonly noAnswer: number
}

/** The logit of the token that stands for no answer, and then those of the window's own tokens. */
export type Logits = Float64Array

export function bestSpans(
  context: TokenizedText,
  { from, to }: TokenRange,
  logits: { readonly start: Logits; readonly end: Logits },
  { topK, maxAnswerLength, alignsToWords }: Search,
): WindowSpans {
  const [noStart = 0, ...starts] = logits.start.map(activations.softmax(logits.start))
  const [noEnd = 0, ...ends] = logits.end.map(activations.softmax(logits.end))
  const lengths = Math.min(maxAnswerLength, to - from)
  // By first token and length. A span that would leave the window keeps its -1.
  const scores = new Float64Array(starts.length * lengths).fill(-1)
  for (const [first, start] of starts.entries()) {
    for (let more = 0; more < lengths && first + more < ends.length; more++)
      scores[first * lengths + more] = start * (ends[first + more] as number)
  }
  // Spans within the same words become one answer, so more are taken than were asked for.
  const best = highestScores(scores, alignsToWords ? 2 * topK + 10 : topK)
  const spans = best
    .filter(({ score }) => score >= 0)
    .map(({ index, score }) => {
      let first = from + Math.floor(index / lengths)
      let last = first + (index % lengths)
      while (alignsToWords && first > from && !context.get('startsWord', first)) first--
      while (alignsToWords && last + 1 < to && !context.get('startsWord', last + 1)) last++
      return { score, start: context.get('start', first), end: context.get('end', last) }
    })
  return { spans, noAnswer: noStart * noEnd }
}

/** Spans with the same text, in any case and any window, add their scores at the first one's place. */
export function bestAnswers(
  context: TokenizedText,
  windows: readonly WindowSpans[],
  { topK, allowsNoAnswer }: Search,
): (Span & { answer: string })[] {
  const byText = new Map<string, Span>()
  for (const span of windows.flatMap(({ spans }) => spans)) {
    // A hash, since the texts of all spans together can be many times the context.
    const key = hash('sha256', context.slice(span.start, span.end).toLowerCase(), 'base64')
    const same = byText.get(key)
    byText.set(key, same ? { ...same, score: same.score + span.score } : span)
  }
  const all = [...byText.values()]
  if (allowsNoAnswer) {
    const score = windows.reduce((least, { noAnswer }) => Math.min(least, noAnswer), 1)
    all.push({ score, start: 0, end: 0 })
  }
  return all
    .sort((one, other) => other.score - one.score)
    .slice(0, topK)
    .map((span) => ({ ...span, answer: context.slice(span.start, span.end) }))
}
