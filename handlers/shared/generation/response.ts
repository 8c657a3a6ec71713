// A request's completions as its response: ranked, and then sent whole or as a stream.

import { isRecord, parseJsonOr } from '../../../src/base/core/collections.js'
import { badRequest } from '../../../src/base/core/errors.js'
import type { Generation, Prompt, ScoringRequest } from '../../../src/base/core/generation.js'
import { preview } from '../../../src/base/formats/messages.js'
import type { Completion } from './completion.js'
import type { Parameters } from './parameters.js'
import type { Vocabulary } from './vocabulary.js'

export interface PromptWithCompletions extends Prompt {
  readonly candidates: readonly Completion[]
}

interface ResponseFormat {
  /** The request was plain text, so the response is too. */
  readonly isPlain: boolean
  readonly isList: boolean
  readonly isStream: boolean
  /** The client has accepted that a plain text may end at the token limit. */
  readonly mayTruncate: boolean
}

interface Choice {
  readonly completion: Completion
  readonly score?: number
}

export class GenerationResponse implements Generation {
  readonly prompts: readonly Prompt[]
  readonly stream: Generation['stream']
  readonly #choiceCount: number
  readonly #isRanked: boolean
  /** How many characters of each completion have been streamed. Infinity once its end has been. */
  readonly #sent = new Map<Completion, number>()

  constructor(
    private readonly allPrompts: readonly PromptWithCompletions[],
    private readonly parameters: Parameters,
    private readonly format: ResponseFormat,
    private readonly vocabulary: Vocabulary,
  ) {
    this.prompts = allPrompts.filter(({ ids }) => ids.length > 0)
    this.#choiceCount = parameters.n ?? 1
    this.#isRanked = (parameters.best_of ?? 1) > this.#choiceCount
    const contentType = format.isPlain ? 'text/plain; charset=utf-8' : 'application/x-ndjson'
    // With best_of, the text to send is not known until all have been ranked.
    const early = this.#isRanked ? [] : allPrompts.flatMap((it) => it.candidates)
    const choices = early.map((completion) => ({ completion }))
    this.stream = format.isStream ? { contentType, take: () => this.#events(choices) } : undefined
  }

  toScore(): ScoringRequest | undefined {
    const model = this.parameters.reward_model
    if (!model || !this.#isRanked || this.allPrompts.length === 0) return undefined
    const pairs = this.allPrompts.flatMap(({ ids, candidates }) => {
      const prompt = this.vocabulary.decode(ids)
      return candidates.map(({ asWritten }) => [prompt, asWritten] as const)
    })
    return { model, pairs, truncate: this.parameters.truncate }
  }

  finish(rewards: readonly string[]): unknown {
    const scores = scoresIn(rewards, this.parameters)
    const chosen = this.allPrompts.map(({ candidates }, at) =>
      this.#choose(candidates, scores.slice(at * candidates.length)),
    )
    if (this.format.isPlain && !this.format.mayTruncate) this.#rejectTruncated(chosen.flat())
    if (this.format.isStream) {
      const usage = this.format.isPlain ? '' : line({ usage: usageOf(this.allPrompts) })
      return this.#events(chosen.flat()) + usage
    }
    const results = this.allPrompts.map((prompt, at) => this.#resultOf(prompt, chosen[at] ?? []))
    return this.format.isList ? results : results[0]
  }

  /** A plain text has no `finish_reason` to show it by. */
  #rejectTruncated(choices: readonly Choice[]): void {
    const at = choices.findIndex(({ completion }) => completion.finishReason === 'length')
    if (at < 0) return
    const which = this.format.isList ? `The reply to item ${at}` : 'The reply'
    throw badRequest(
      `${which} is cut short at its limit of ${choices[at]?.completion.tokens} tokens. Raise max_output_tokens, shorten the text, set truncate to true, or send JSON, whose response has a finish_reason.`,
    )
  }

  #choose(completions: readonly Completion[], scores: readonly number[]): Choice[] {
    if (!this.#isRanked) return completions.map((completion) => ({ completion }))
    return completions
      .map((completion, at) => ({ completion, score: scores[at] ?? completion.meanLogProbability }))
      .sort((one, other) => other.score - one.score)
      .slice(0, this.#choiceCount)
  }

  #resultOf(prompt: PromptWithCompletions, choices: readonly Choice[]): unknown {
    if (this.format.isPlain) return choices[0]?.completion.text
    const all = choices.map((choice) => ({ text: choice.completion.text, ...endOf(choice) }))
    return { ...all[0], ...(all.length > 1 && { choices: all }), usage: usageOf([prompt]) }
  }

  #events(choices: readonly Choice[]): string {
    let events = ''
    for (const [index, choice] of choices.entries()) {
      const { completion } = choice
      const sent = this.#sent.get(completion) ?? 0
      if (sent === Infinity) continue
      const text = completion.text.slice(sent)
      const isOver = completion.finishReason !== undefined
      this.#sent.set(completion, isOver ? Infinity : completion.text.length)
      if (text !== '') events += this.format.isPlain ? text : line({ index, text })
      if (isOver && !this.format.isPlain) events += line({ index, ...endOf(choice) })
    }
    return events
  }
}

function endOf({ completion, score }: Choice): Record<string, unknown> {
  return { finish_reason: completion.finishReason, ...(score !== undefined && { score }) }
}

/** A prompt counts once, and every candidate's tokens count, as at OpenAI. */
function usageOf(prompts: readonly PromptWithCompletions[]): Record<string, number> {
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

// Finds the score in a reward model's responses.

const wrappers = ['outputs', 'result']
const favourable = /^(?:score|reward|positive|label_1|1|yes|good|chosen)$/i

function scoresIn(rewards: readonly string[], parameters: Parameters): number[] {
  const responses = rewards.map((reward) => unwrapped(parseJsonOr(reward, reward)))
  const labels = [...new Set(responses.filter(isRecord).flatMap(Object.keys))]
  const isSole = labels.length === 1 && !/^neg/i.test(labels[0] ?? '')
  const label = parameters.reward_label ?? labels.find((it) => isSole || favourable.test(it))
  return responses.map((response) => {
    const score = isRecord(response) && label !== undefined ? unwrapped(response[label]) : response
    if (typeof score === 'number') return score
    const fix = isRecord(response)
      ? 'Set reward_label to the key of the score, which each of its responses must hold.'
      : 'It must respond with a number, or with a map of labels to numbers.'
    throw badRequest(
      `The reward_model ${JSON.stringify(parameters.reward_model)} responded with ${preview(response)}. ${fix}`,
    )
  })
}

function unwrapped(value: unknown): unknown {
  if (Array.isArray(value)) return value.length === 1 ? unwrapped(value[0]) : value
  if (!isRecord(value)) return value
  const wrapper = wrappers.find((name) => Object.hasOwn(value, name))
  return wrapper === undefined ? value : unwrapped(value[wrapper])
}
