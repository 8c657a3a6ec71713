// Reads what a generator answers, whole or streamed, as one kind of event.
import type { Payload } from '../../base/core/inference.js'
import { isRecord } from '../../base/core/records.js'
import { findWithin } from './results.js'

export interface GeneratedEvent {
  readonly index: number
  readonly text: string
  readonly finishReason: string | undefined
}

/** A workflow or a user's handler may answer with bare text, which then is the only choice. */
export class GeneratedReader {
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
