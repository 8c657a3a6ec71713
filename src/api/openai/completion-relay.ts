// Sends a generator's outcomes on as OpenAI's JSON, or as its server-sent events.
import { randomUUID } from 'node:crypto'
import { type Failure, messageOf } from '../../base/core/errors.js'
import { failureIn, type OutcomeListener, type Payload } from '../../base/core/inference.js'
import { jsonType } from '../../base/formats/payload.js'
import { sendOutcome } from '../calls/answer.js'
import { toErrorBody } from '../http/error-body.js'
import type { Exchange } from '../http/exchange.js'
import type { CompletionForm } from './completion-forms.js'
import { openAiError } from './errors.js'
import { type GeneratedEvent, GeneratedReader } from './generated.js'

export interface CompletionOrder {
  readonly model: string
  readonly isStream: boolean
  readonly wantsUsage: boolean
}

const eventType = 'text/event-stream'

export function relayCompletion(
  exchange: Exchange,
  form: CompletionForm,
  order: CompletionOrder,
): OutcomeListener {
  const completion = new Completion(form, order)
  let hasBegun = false

  /** Nothing is sent before the first text, so that an early failure still has its status. */
  function begin(): void {
    exchange.addHeader('cache-control', 'no-cache')
    exchange.addHeader('x-accel-buffering', 'no')
    hasBegun = true
  }

  /** OpenAI's clients take a stream that merely ends for a whole one. */
  function failMidway(failure: Failure): void {
    const { json } = openAiError(toErrorBody(failure), failure)
    exchange.send(200, { contentType: eventType, data: toEvent(json) }, failure.message)
  }

  let hasFailed = false
  return (outcome, timing) => {
    if (hasFailed) return
    const isLast = outcome.kind === 'done'
    const news =
      outcome.kind === 'failed' ? outcome.failure : completion.add(outcome.payload, isLast)
    if (typeof news !== 'string') {
      hasFailed = true
      if (hasBegun && news.code !== 'CANCELLED') failMidway(news)
      else sendOutcome(exchange, { kind: 'failed', failure: news }, timing)
    } else if (news !== '') {
      if (order.isStream && !hasBegun) begin()
      const payload = { contentType: order.isStream ? eventType : jsonType, data: news }
      sendOutcome(exchange, { kind: isLast ? 'done' : 'chunk', payload }, timing)
    }
  }
}

class Completion {
  readonly #reader = new GeneratedReader()
  readonly #choices = new Map<number, GeneratedEvent>()
  readonly #head: object

  constructor(
    private readonly form: CompletionForm,
    private readonly order: CompletionOrder,
  ) {
    this.#head = {
      id: `${form.idPrefix}-${randomUUID()}`,
      object: order.isStream ? form.chunkObject : form.wholeObject,
      created: Math.floor(Date.now() / 1000),
      model: order.model,
    }
  }

  /** What there is to send after this payload. */
  add(payload: Payload, isLast: boolean): string | Failure {
    const { isStream, wantsUsage, model } = this.order
    const refusal = failureIn(payload)
    if (refusal !== undefined) return refusal
    let news: string
    try {
      news = this.#reader
        .read(payload, isLast)
        .map((event) => this.#note(event))
        .join('')
    } catch (error) {
      const message = `${model} generates no text: its answer cannot be read, since ${messageOf(error)}`
      return { code: 'BAD_REQUEST', message }
    }
    if (!isLast) return news
    for (const { index, finishReason } of this.#choices.values()) {
      if (finishReason === undefined) news += this.#note({ index, text: '', finishReason: 'stop' })
    }
    const { usage } = this.#reader
    if (isStream) {
      const totals = wantsUsage ? toEvent({ ...this.#head, choices: [], usage }) : ''
      return `${news}${totals}data: [DONE]\n\n`
    }
    const choices = [...this.#choices.values()]
      .sort((one, other) => one.index - other.index)
      .map(({ index, text, finishReason }) => toChoice(index, this.form.whole(text), finishReason))
    return JSON.stringify({ ...this.#head, choices, usage })
  }

  /** Gives the events that a stream makes of it. */
  #note({ index, text, finishReason }: GeneratedEvent): string {
    const { form, order } = this
    const before = this.#choices.get(index)
    this.#choices.set(index, { index, text: (before?.text ?? '') + text, finishReason })
    if (!order.isStream) return ''
    const usage = order.wantsUsage ? null : undefined
    const chunk = (content: object, reason?: string): string =>
      toEvent({ ...this.#head, choices: [toChoice(index, content, reason)], usage })
    return [
      before === undefined && form.opening ? chunk(form.opening) : '',
      text === '' ? '' : chunk(form.piece(text)),
      finishReason === undefined ? '' : chunk(form.closing, finishReason),
    ].join('')
  }
}

function toChoice(index: number, content: object, finishReason: string | undefined): object {
  return { index, ...content, logprobs: null, finish_reason: finishReason ?? null }
}

function toEvent(value: unknown): string {
  return `data: ${JSON.stringify(value)}\n\n`
}
