// What a failed request says about its cause.

import { STATUS_CODES } from 'node:http'
import { messageOf, systemCodeOf } from '../../base/core/errors.js'
import { isRecord, parseJsonOr } from '../../base/core/records.js'
import { redactUrl } from '../../base/formats/messages.js'
import { certificateAdvice, readUpTo } from '../../base/formats/outgoing-http.js'
import type { Response } from './endpoint.js'
import { printable } from './status-line.js'

export type FaultKind =
  /** The server refuses this body, and would again. */
  | 'rejected'
  /** The model failed on this body, or while it had it. */
  | 'failed'
  /** Mostly a wrong URL or key, but a handler may say the same of one body. */
  | 'denied'
  /** Mostly the server's trouble, but one body may cause it each time. */
  | 'broken'
  | 'busy'
  | 'unreachable'
  /** No request will pass until the command is changed. */
  | 'misdirected'

export interface Fault {
  readonly kind: FaultKind
  readonly status?: number | undefined
  readonly message: string
  /** What to do if it ends the run. */
  readonly advice?: string | undefined
  readonly retryAfterMs?: number | undefined
}

const longestErrorBody = 65_536
const longestMessage = 500
const keyAdvice = 'Give a valid key with --header "Authorization: Bearer KEY".'

export async function faultOfResponse(response: Response): Promise<Fault> {
  const { statusCode: status, headers } = response
  // The status is worth having even if the connection breaks in the body.
  const body = await readUpTo(response.body, longestErrorBody).catch(() => '')
  const { type, text } = readErrorBody(body.toString(), headers['x-error-code'])
  const message = printable(text).slice(0, longestMessage)
  const answer = { status, message: message || (STATUS_CODES[status] ?? 'No message') }
  const retryAfterMs = parseRetryAfter(headers['retry-after'])

  if (status < 400) {
    const advice = headers.location && `It redirects to ${redactUrl(String(headers.location))}.`
    return { ...answer, kind: 'misdirected', advice }
  }
  // TorchServe's answer to a wrong key is a 400.
  if (status === 401 || type === 'InvalidKeyException') {
    return { ...answer, kind: 'misdirected', advice: keyAdvice }
  }
  if ([405, 407, 431, 501].includes(status)) return { ...answer, kind: 'misdirected' }
  if (status === 403) return { ...answer, kind: 'denied', advice: keyAdvice }
  if (status === 404) return { ...answer, kind: 'denied', advice: 'Check the URL.' }
  if (status === 415) return { ...answer, kind: 'denied', advice: 'Check --content-type.' }
  if (status === 429 || (status === 503 && retryAfterMs !== undefined)) {
    return { ...answer, kind: 'busy', retryAfterMs }
  }
  // And its answer to a handler's error is a 503.
  if (status === 503 && type === 'InternalServerException') return { ...answer, kind: 'failed' }
  if ([408, 502, 503, 504].includes(status)) return { ...answer, kind: 'broken', retryAfterMs }
  return { ...answer, kind: status < 500 ? 'rejected' : 'failed' }
}

export function faultOfConnection(error: unknown): Fault {
  const code = systemCodeOf(error) ?? ''
  // OpenSSL's message is a line of its source, and a failure on every address has none.
  const message = code.startsWith('ERR_SSL') ? code : messageOf(error) || code
  if (/^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E\w+UNREACH|UND_ERR_CONNECT_TIMEOUT)$/.test(code)) {
    return { kind: 'unreachable', message, advice: 'Check the URL, and that the server runs.' }
  }
  const advice = certificateAdvice(code)
  if (advice !== undefined) return { kind: 'misdirected', message, advice }
  if (code.startsWith('ERR_SSL') || (error instanceof Error && error.name === 'HTTPParserError')) {
    return { kind: 'misdirected', message, advice: 'Check the port, and http or https.' }
  }
  return { kind: 'broken', message: `The connection failed: ${message}` }
}

/** One sentence, such as "404 Model not found: digit." */
export function describeFault({ status, message }: Pick<Fault, 'status' | 'message'>): string {
  return `${status ?? ''} ${message.replace(/\.$/, '')}.`.trimStart()
}

/** Knows the JSON of TorchServe, KServe, OpenAI and FastAPI. Any other body is its own message. */
function readErrorBody(body: string, code: unknown): { type?: unknown; text: string } {
  const json = parseJsonOr(body, undefined)
  if (!isRecord(json)) return { text: /<title>([^<]+)/i.exec(body)?.[1] ?? body.trim() }
  const { message, detail, error, type } = json
  const main = message ?? (isRecord(error) ? error.message : error)
  // TorchServe's words for a call that is turned off point away from the cause.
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
