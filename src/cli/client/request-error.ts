// Classifies a failed request, so that a command can decide whether to retry, skip it or stop.
import { STATUS_CODES } from 'node:http'
import { isRecord, parseJsonOr } from '../../base/core/collections.js'
import { messageOf, systemCodeOf } from '../../base/core/errors.js'
import { redactUrl } from '../../base/formats/messages.js'
import { certificateAdvice, readUpTo } from '../../base/formats/outgoing-http.js'
import { printable } from '../status-line.js'
import type { Response } from './endpoint.js'

type Kind =
  /** The server rejects this body, and would again. */
  | 'rejected'
  /** The model failed on this body, or while it had it. */
  | 'failed'
  /** Usually a wrong URL or key, but a handler may give the same status for one body. */
  | 'denied'
  /** Usually a problem of the server's, but one body may cause it each time. */
  | 'broken'
  | 'busy'
  | 'unreachable'
  /** No request will succeed until the command is changed. */
  | 'misconfigured'

export class RequestError extends Error {
  constructor(
    readonly kind: Kind,
    message: string,
    /** What the user should do, if this ends the command. */
    readonly advice?: string | undefined,
    readonly status?: number | undefined,
    readonly retryAfterMs?: number | undefined,
  ) {
    super(message)
  }

  get summary(): string {
    return summarize(this.status, this.message)
  }
}

/** One sentence, such as "404 Model not found: digit." */
export function summarize(status: number | undefined, message: string): string {
  return `${status ?? ''} ${message.replace(/\.$/, '')}.`.trimStart()
}

/** For a `catch`: makes a `RequestError` the result, and rethrows anything else. */
export function asResult(error: unknown): RequestError {
  if (error instanceof RequestError) return error
  throw error
}

const maxErrorBodyBytes = 65_536
const maxMessageLength = 500
const keyAdvice = 'Give a valid key with --header "Authorization: Bearer KEY".'

export async function responseError({
  statusCode: status,
  headers,
  body,
}: Response): Promise<RequestError> {
  // The status is worth having even if the connection breaks in the body.
  const bytes = await readUpTo(body, maxErrorBodyBytes).catch(() => '')
  const { type, text } = readErrorBody(bytes.toString(), headers['x-error-code'])
  const message =
    printable(text).slice(0, maxMessageLength) || (STATUS_CODES[status] ?? 'No message')
  const retryAfterMs = parseRetryAfter(headers['retry-after'])
  const error = (kind: Kind, advice?: string): RequestError =>
    new RequestError(kind, message, advice, status, kind === 'failed' ? undefined : retryAfterMs)

  if (status < 400) {
    const { location } = headers
    return error('misconfigured', location && `It redirects to ${redactUrl(String(location))}.`)
  }
  // TorchServe responds to a wrong key with a 400, and to a handler's error with a 503.
  if (status === 401 || type === 'InvalidKeyException') return error('misconfigured', keyAdvice)
  if ([405, 407, 431, 501].includes(status)) return error('misconfigured')
  if (status === 403) return error('denied', keyAdvice)
  if (status === 404) return error('denied', 'Check the URL.')
  if (status === 415) return error('denied', 'Check --content-type.')
  if (status === 429 || (status === 503 && retryAfterMs !== undefined)) return error('busy')
  if (status === 503 && type === 'InternalServerException') return error('failed')
  if ([408, 502, 503, 504].includes(status)) return error('broken')
  return error(status < 500 ? 'rejected' : 'failed')
}

export function connectionError(error: unknown): RequestError {
  const code = systemCodeOf(error) ?? ''
  // OpenSSL's message is a line of its source, and a failure on every address has none.
  const message = code.startsWith('ERR_SSL') ? code : messageOf(error) || code
  if (/^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E\w+UNREACH|UND_ERR_CONNECT_TIMEOUT)$/.test(code))
    return new RequestError('unreachable', message, 'Check the URL, and that the server runs.')
  const advice = certificateAdvice(code)
  if (advice !== undefined) return new RequestError('misconfigured', message, advice)
  if (code.startsWith('ERR_SSL') || (error instanceof Error && error.name === 'HTTPParserError'))
    return new RequestError('misconfigured', message, 'Check the port, and http or https.')
  return new RequestError('broken', `The connection failed: ${message}`)
}

/** Knows the JSON of TorchServe, KServe, OpenAI and FastAPI. Any other body is its own message. */
function readErrorBody(body: string, code: unknown): { type?: unknown; text: string } {
  const json = parseJsonOr(body, undefined)
  if (!isRecord(json)) return { text: /<title>([^<]+)/i.exec(body)?.[1] ?? body.trim() }
  const { message, detail, error, type } = json
  const main = message ?? (isRecord(error) ? error.message : error)
  // TorchServe's words for a route that is turned off point away from the cause.
  const texts = (code === 'MODEL_API_DISABLED' && detail ? [detail] : [main, detail])
    .filter((part) => part !== undefined && part !== null)
    .map((part) => (typeof part === 'string' ? part.replace(/\.$/, '') : JSON.stringify(part)))
  return { type, text: texts.join(': ') || body.trim() }
}

/** Seconds, or a date. */
function parseRetryAfter(header: string | string[] | undefined): number | undefined {
  if (typeof header !== 'string') return undefined
  const waitMs = /^[\d.]+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now()
  return Number.isNaN(waitMs) ? undefined : Math.max(waitMs, 0)
}
