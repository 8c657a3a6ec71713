import { badRequest, messageOf } from '../../base/core/errors.js'
import { isRecord } from '../../base/core/records.js'
import { checkNesting, mediaTypeOf, urlEncodedType } from '../../base/formats/body.js'
import { parseUrlEncoded } from '../../base/formats/forms.js'
import { suggest } from '../../base/formats/messages.js'
import { decodeText } from '../../base/formats/text-file.js'
import type { ValueType } from '../../base/formats/values.js'
import { reserveJson } from '../calls/json-body.js'
import type { Exchange } from '../http/exchange.js'

/** Reads the query, and over it a JSON or form body. Checks the names, and goes on under `guard`. */
export function withParameters(
  exchange: Exchange,
  names: { readonly known: readonly string[]; readonly fixed?: readonly string[] },
  next: (parameters: Parameters) => unknown,
): void {
  exchange.withBody((body) => {
    const parameters = new Parameters({ ...exchange.query, ...readBody(exchange, body) })
    const unknown = parameters.checkNames(names.known, names.fixed)
    if (unknown.length > 0) exchange.warn(`Ignored the unknown parameters ${unknown.join(', ')}.`)
    return next(parameters)
  })
}

/** The parameters of a management call. A setting is applied or refused, never dropped. */
export class Parameters {
  constructor(private readonly given: Readonly<Record<string, unknown>>) {}

  /** Refuses a slip for a known name, and returns the names that resemble none. */
  checkNames(known: readonly string[], refused: readonly string[] = []): string[] {
    const unknown = Object.keys(this.given).filter((name) => !known.includes(name))
    for (const name of unknown) {
      if (refused.includes(name)) {
        throw badRequest(`Parameter ${name} cannot be changed. Register the model again.`)
      }
      const meant = suggest(name, known)
      if (meant !== undefined) {
        throw badRequest(`Unknown parameter ${name}. Did you mean ${meant}?`)
      }
    }
    return unknown
  }

  /** Undefined if it is absent or empty. */
  read<Value>(name: string, type: ValueType<Value>): Value | undefined {
    const raw = this.given[name] ?? ''
    if (raw === '') return undefined
    const value = type.parse(raw)
    if (value !== undefined) return value
    throw badRequest(`Parameter ${name} must be ${type.expected}, not ${JSON.stringify(raw)}.`)
  }

  /** Empty text is kept. */
  text(name: string): string | undefined {
    const raw = this.given[name]
    if (raw === undefined || raw === null) return undefined
    if (typeof raw !== 'object') return String(raw)
    throw badRequest(`Parameter ${name} must be text, not a list or an object.`)
  }

  /** As in TorchServe, only `true` is true. */
  flag(name: string, fallback: boolean): boolean {
    return (this.text(name)?.toLowerCase() ?? String(fallback)) === 'true'
  }
}

function readBody(exchange: Exchange, body: Buffer): Record<string, unknown> {
  const mediaType = mediaTypeOf(exchange.raw.headers['content-type'])
  const text = decodeText(body).trim()
  if (text === '') return {}
  if (mediaType !== 'application/json' && !text.startsWith('{')) {
    const parts = mediaType === urlEncodedType ? parseUrlEncoded(body) : []
    return Object.fromEntries(parts.map(({ name, bytes }) => [name, bytes.toString()]))
  }
  reserveJson(body, exchange)
  checkNesting(text)
  let parsed: unknown
  try {
    // TorchServe's parser takes single quotes too.
    parsed = JSON.parse(
      text.replace(/"(?:[^"\\]|\\.)*"?|'([^']*)'/g, (all, inner) =>
        inner === undefined ? all : JSON.stringify(inner),
      ),
    )
  } catch (error) {
    throw badRequest('The body is not valid JSON.', messageOf(error))
  }
  if (isRecord(parsed)) return parsed
  throw badRequest('The body must be a JSON object of parameters.')
}
