// Sends a generator's outcomes on as OpenAI's JSON, or as its server-sent events.

import { randomUUID } from 'node:crypto'
import { isRecord } from '../../base/core/collections.js'
import { type Failure, messageOf } from '../../base/core/errors.js'
import { failureIn, type OutcomeListener, type Payload } from '../../base/core/inference.js'
import { jsonType } from '../../base/formats/body.js'
import { toErrorBody } from '../http/errors.js'
import type { Exchange } from '../http/exchange.js'
import { findWithin } from './results.js'
import { openAiError } from './route.js'

/** Where the JSON of a chat differs from that of a plain completion. */
export interface CompletionFormat {
  readonly idPrefix: string
  readonly wholeObject: string
  readonly chunkObject: string
  /** What a choice's stream starts with, if anything. */
  readonly opening: object | undefined
  readonly closing: object
  whole(text: string): object
  piece(text: string): object
}

export const textFormat: CompletionFormat = {
  idPrefix: 'cmpl',
  wholeObject: 'text_completion',
  chunkObject: 'text_completion',
  opening: undefined,
  closing: { text: '' },
  whole: (text) => ({ text }),
  piece: (text) => ({ text }),
}

export const chatFormat: CompletionFormat = {
  idPrefix: 'chatcmpl',
  wholeObject: 'chat.completion',
  chunkObject: 'chat.completion.chunk',
  opening: { delta: { role: 'assistant', content: '' } },
  closing: { delta: {} },
  whole: (content) => ({ message: { role: 'assistant', content, refusal: null } }),
  piece: (content) => ({ delta: { content } }),
}

interface CompletionOptions {
  readonly model: string
  readonly isStream: boolean
  readonly wantsUsage: boolean
}

const eventType = 'text/event-stream'

export function relayCompletion(
  exchange: Exchange,
  format: CompletionFormat,
  options: CompletionOptions,
): OutcomeListener {
  const completion = new Completion(format, options)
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
    const data = toEvent({ ...json, error_code: failure.code })
    exchange.send(200, { contentType: eventType, data }, failure.message)
  }

  let hasFailed = false
  return (outcome, timing) => {
    if (hasFailed) return
    const isLast = outcome.kind === 'done'
    const output =
      outcome.kind === 'failed' ? outcome.failure : completion.add(outcome.payload, isLast)
    if (typeof output !== 'string') {
      hasFailed = true
      if (hasBegun && output.code !== 'CANCELLED') failMidway(output)
      else exchange.sendOutcome({ kind: 'failed', failure: output }, timing)
    } else if (output !== '') {
      if (options.isStream && !hasBegun) begin()
      const payload = { contentType: options.isStream ? eventType : jsonType, data: output }
      exchange.sendOutcome({ kind: isLast ? 'done' : 'chunk', payload }, timing)
    }
  }
}

class Completion {
  readonly #reader = new GeneratedReader()
  readonly #choices = new Map<number, GeneratedEvent>()
  readonly #head: object

  constructor(
    private readonly format: CompletionFormat,
    private readonly options: CompletionOptions,
  ) {
    this.#head = {
      id: `${format.idPrefix}-${randomUUID()}`,
      object: options.isStream ? format.chunkObject : format.wholeObject,
      created: Math.floor(Date.now() / 1000),
      model: options.model,
    }
  }

  /** What there is to send after this payload. */
  add(payload: Payload, isLast: boolean): string | Failure {
    const { isStream, wantsUsage, model } = this.options
    const failure = failureIn(payload)
    if (failure !== undefined) return failure
    let output: string
    try {
      output = this.#reader
        .read(payload, isLast)
        .map((event) => this.#record(event))
        .join('')
    } catch (error) {
      const message = `${model} generates no text: its response cannot be read, since ${messageOf(error)}`
      return { code: 'BAD_REQUEST', message }
    }
    if (!isLast) return output
    for (const { index, finishReason } of this.#choices.values()) {
      if (finishReason === undefined)
        output += this.#record({ index, text: '', finishReason: 'stop' })
    }
    const { usage } = this.#reader
    if (isStream) {
      const totals = wantsUsage ? toEvent({ ...this.#head, choices: [], usage }) : ''
      return `${output}${totals}data: [DONE]\n\n`
    }
    const choices = [...this.#choices.values()]
      .sort((one, other) => one.index - other.index)
      .map(({ index, text, finishReason }) =>
        toChoice(index, this.format.whole(text), finishReason),
      )
    return JSON.stringify({ ...this.#head, choices, usage })
  }

  /** Gives the events that a stream makes of it. */
  #record({ index, text, finishReason }: GeneratedEvent): string {
    const { format, options } = this
    const before = this.#choices.get(index)
    this.#choices.set(index, { index, text: (before?.text ?? '') + text, finishReason })
    if (!options.isStream) return ''
    const usage = options.wantsUsage ? null : undefined
    const chunk = (content: object, reason?: string): string =>
      toEvent({ ...this.#head, choices: [toChoice(index, content, reason)], usage })
    return [
      before === undefined && format.opening ? chunk(format.opening) : '',
      text === '' ? '' : chunk(format.piece(text)),
      finishReason === undefined ? '' : chunk(format.closing, finishReason),
    ].join('')
  }
}

function toChoice(index: number, content: object, finishReason: string | undefined): object {
  return { index, ...content, logprobs: null, finish_reason: finishReason ?? null }
}

function toEvent(value: unknown): string {
  return `data: ${JSON.stringify(value)}\n\n`
}

interface GeneratedEvent {
  readonly index: number
  readonly text: string
  readonly finishReason: string | undefined
}

/** A workflow or a user's handler may respond with bare text, which then is the only choice. */
class GeneratedReader {
  readonly usage = { prompt_tokens: 0, completion_tokens: 0, total_tokens: 0 }
  readonly #decoder = new TextDecoder('utf-8', { ignoreBOM: true })
  #contentType: string | undefined
  #unread = ''

  read({ contentType, data }: Payload, isLast: boolean): GeneratedEvent[] {
    this.#contentType ??= contentType
    this.#unread +=
      typeof data === 'string' ? data : this.#decoder.decode(data, { stream: !isLast })
    if (this.#contentType.includes('ndjson')) {
      const lines = this.#take(isLast ? Infinity : this.#unread.lastIndexOf('\n') + 1).split('\n')
      return lines.flatMap((line) => (line.trim() === '' ? [] : this.#eventsIn(JSON.parse(line))))
    }
    if (!this.#contentType.includes('json')) {
      return [{ index: 0, text: this.#take(Infinity), finishReason: undefined }]
    }
    if (!isLast) return []
    const results: unknown[] = [JSON.parse(this.#take(Infinity))].flat()
    return results.flatMap((it) => this.#eventsIn(it)).map((event, index) => ({ ...event, index }))
  }

  #take(length: number): string {
    const taken = this.#unread.slice(0, length)
    this.#unread = this.#unread.slice(taken.length)
    return taken
  }

  #eventsIn(value: unknown): GeneratedEvent[] {
    const record = isRecord(value) ? value : {}
    if (isRecord(record.usage)) {
      for (const key of ['prompt_tokens', 'completion_tokens', 'total_tokens'] as const) {
        this.usage[key] += Number(record.usage[key]) || 0
      }
    }
    if (Array.isArray(record.choices)) return record.choices.flatMap((it) => this.#eventsIn(it))
    const index = typeof record.index === 'number' ? record.index : 0
    const finishReason = typeof record.finish_reason === 'string' ? record.finish_reason : undefined
    const text = findWithin(value, ['text', 'generated_text', 'content'], isText)
    if (text !== undefined || finishReason) return [{ index, text: text ?? '', finishReason }]
    if (isRecord(record.usage)) return []
    throw new Error('it has no "text"')
  }
}

function isText(value: unknown): value is string {
  return typeof value === 'string'
}
