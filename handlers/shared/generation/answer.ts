// A request's replies as its answer: ranked, and then whole or as a stream. See docs/generation.md.

import { badRequest } from '../../../src/base/core/errors.js'
import type { Generation, Prompt, ScoreOrder } from '../../../src/base/core/generation.js'
import { isRecord, parseJsonOr } from '../../../src/base/core/records.js'
import { preview } from '../../../src/base/formats/fields.js'
import type { Parameters } from './parameters.js'
import type { Reply } from './reply.js'
import type { Vocabulary } from './vocabulary.js'

export interface RepliedPrompt extends Prompt {
  readonly candidates: readonly Reply[]
}

interface AnswerForm {
  /** Text came, and so text goes back. */
  readonly isPlain: boolean
  readonly isList: boolean
  readonly isStream: boolean
  /** The client has accepted that a plain text may end at the token limit. */
  readonly mayCut: boolean
}

interface Choice {
  readonly reply: Reply
  readonly score?: number
}

export class Answer implements Generation {
  readonly prompts: readonly Prompt[]
  readonly stream: Generation['stream']
  readonly #wanted: number
  readonly #isContest: boolean
  /** How much of each reply the stream has had. Infinity once it has had the end. */
  readonly #sent = new Map<Reply, number>()

  constructor(
    private readonly replied: readonly RepliedPrompt[],
    private readonly parameters: Parameters,
    private readonly form: AnswerForm,
    private readonly vocabulary: Vocabulary,
  ) {
    this.prompts = replied.filter(({ ids }) => ids.length > 0)
    this.#wanted = parameters.n ?? 1
    this.#isContest = (parameters.best_of ?? 1) > this.#wanted
    const contentType = form.isPlain ? 'text/plain; charset=utf-8' : 'application/x-ndjson'
    // Until a contest is over, nobody knows which text to send.
    const early = this.#isContest ? [] : replied.flatMap((it) => it.candidates)
    const choices = early.map((reply) => ({ reply }))
    this.stream = form.isStream ? { contentType, take: () => this.#news(choices) } : undefined
  }

  toScore(): ScoreOrder | undefined {
    const model = this.parameters.reward_model
    if (!model || !this.#isContest || this.replied.length === 0) return undefined
    const pairs = this.replied.flatMap(({ ids, candidates }) => {
      const prompt = this.vocabulary.decode(ids)
      return candidates.map(({ asWritten }) => [prompt, asWritten] as const)
    })
    return { model, pairs, truncate: this.parameters.truncate }
  }

  finish(verdicts: readonly string[]): unknown {
    const scores = scoresIn(verdicts, this.parameters)
    const chosen = this.replied.map(({ candidates }, at) =>
      this.#choose(candidates, scores.slice(at * candidates.length)),
    )
    if (this.form.isPlain && !this.form.mayCut) this.#refuseCut(chosen.flat())
    if (this.form.isStream) {
      const usage = this.form.isPlain ? '' : line({ usage: usageOf(this.replied) })
      return this.#news(chosen.flat()) + usage
    }
    const results = this.replied.map((prompt, at) => this.#resultOf(prompt, chosen[at] ?? []))
    return this.form.isList ? results : results[0]
  }

  /** A plain text has no `finish_reason` to show it by. */
  #refuseCut(choices: readonly Choice[]): void {
    const at = choices.findIndex(({ reply }) => reply.finishReason === 'length')
    if (at < 0) return
    const which = this.form.isList ? `The reply to item ${at}` : 'The reply'
    throw badRequest(
      `${which} is cut short at its limit of ${choices[at]?.reply.tokens} tokens. Raise max_output_tokens, shorten the text, set truncate to true, or send JSON, whose answer has a finish_reason.`,
    )
  }

  #choose(replies: readonly Reply[], scores: readonly number[]): Choice[] {
    if (!this.#isContest) return replies.map((reply) => ({ reply }))
    return replies
      .map((reply, at) => ({ reply, score: scores[at] ?? reply.meanLogProbability }))
      .sort((one, other) => other.score - one.score)
      .slice(0, this.#wanted)
  }

  #resultOf(prompt: RepliedPrompt, choices: readonly Choice[]): unknown {
    if (this.form.isPlain) return choices[0]?.reply.text
    const all = choices.map((choice) => ({ text: choice.reply.text, ...endOf(choice) }))
    return { ...all[0], ...(all.length > 1 && { choices: all }), usage: usageOf([prompt]) }
  }

  #news(choices: readonly Choice[]): string {
    let news = ''
    for (const [index, choice] of choices.entries()) {
      const { reply } = choice
      const sent = this.#sent.get(reply) ?? 0
      if (sent === Infinity) continue
      const text = reply.text.slice(sent)
      const isOver = reply.finishReason !== undefined
      this.#sent.set(reply, isOver ? Infinity : reply.text.length)
      if (text !== '') news += this.form.isPlain ? text : line({ index, text })
      if (isOver && !this.form.isPlain) news += line({ index, ...endOf(choice) })
    }
    return news
  }
}

function endOf({ reply, score }: Choice): Record<string, unknown> {
  return { finish_reason: reply.finishReason, ...(score !== undefined && { score }) }
}

/** A prompt counts once, and every candidate's tokens count, as at OpenAI. */
function usageOf(prompts: readonly RepliedPrompt[]): Record<string, number> {
  let [read, written] = [0, 0]
  for (const { ids, candidates } of prompts) {
    read += ids.length
    for (const { tokens } of candidates) written += tokens
  }
  return { prompt_tokens: read, completion_tokens: written, total_tokens: read + written }
}

function line(event: unknown): string {
  return `${JSON.stringify(event)}\n`
}

// Finds the score in a reward model's answers.

const wrappers = ['outputs', 'result']
const favourable = /^(?:score|reward|positive|label_1|1|yes|good|chosen)$/i

function scoresIn(verdicts: readonly string[], parameters: Parameters): number[] {
  const answers = verdicts.map((verdict) => unwrapped(parseJsonOr(verdict, verdict)))
  const labels = [...new Set(answers.filter(isRecord).flatMap((answer) => Object.keys(answer)))]
  const isSole = labels.length === 1 && !/^neg/i.test(labels[0] ?? '')
  const label = parameters.reward_label ?? labels.find((it) => isSole || favourable.test(it))
  return answers.map((answer) => {
    const score = isRecord(answer) && label !== undefined ? unwrapped(answer[label]) : answer
    if (typeof score === 'number') return score
    const fix = isRecord(answer)
      ? 'Set reward_label to the key of the score, which each of its answers must hold.'
      : 'It must answer with a number, or with a map of labels to numbers.'
    throw badRequest(
      `The reward_model ${JSON.stringify(parameters.reward_model)} answered ${preview(answer)}. ${fix}`,
    )
  })
}

function unwrapped(value: unknown): unknown {
  if (Array.isArray(value)) return value.length === 1 ? unwrapped(value[0]) : value
  if (!isRecord(value)) return value
  const wrapper = wrappers.find((name) => Object.hasOwn(value, name))
  return wrapper === undefined ? value : unwrapped(value[wrapper])
}
