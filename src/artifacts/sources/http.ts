// The HTTP client for downloads: its redirects, its errors and its retries.
import { type IncomingHttpHeaders, STATUS_CODES } from 'node:http'
import type { Readable } from 'node:stream'
import { type Dispatcher, EnvHttpProxyAgent, request } from 'undici'
import { systemClock, unlessAborted, within } from '../../base/core/clock.js'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import { retry } from '../../base/core/retry.js'
import { redactUrl } from '../../base/formats/messages.js'
import {
  basicAuthorization,
  certificateAdvice,
  proxyOptions,
} from '../../base/formats/outgoing-http.js'
import type { OpenContext } from './sources.js'

export interface FileResponse {
  readonly statusCode: number
  readonly headers: IncomingHttpHeaders
  readonly body: Readable
}

interface GetOptions {
  readonly headers?: Record<string, string> | undefined
  /** Sent to the first URL's origin only. */
  readonly authorization?: string | undefined
  /** Gives headers in place of that, for the first URL and for every redirect. */
  readonly sign?: ((url: URL) => Record<string, string>) | undefined
  /** Throws to reject a URL. It sees the first one and every redirect. */
  readonly checkUrl?: ((url: URL) => void) | undefined
  /** How long the server may be silent. */
  readonly stallMs?: number | undefined
}

export const defaultStallMs = 60_000
const maxRedirects = 10
const redirectStatuses = [301, 302, 303, 307, 308]

/** GETs through the environment's proxy, with redirects and stall timeouts. */
export class HttpClient {
  #agent: Dispatcher | undefined

  constructor(
    private readonly env: NodeJS.ProcessEnv,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** Resolves with a 200 or 206 response, whose body the caller must read or discard. */
  async get(first: URL, options: GetOptions): Promise<FileResponse> {
    const authorization = options.authorization ?? basicAuthorization(first)
    let url = first
    for (let hop = 0; hop <= maxRedirects; hop++) {
      options.checkUrl?.(url)
      const headers = {
        'user-agent': 'ortserve',
        'accept-encoding': 'identity',
        ...options.headers,
        ...(options.sign?.(url) ??
          (authorization && isSameServer(first, url) && { authorization })),
      }
      const response = await this.#send(url, headers, options.stallMs ?? defaultStallMs)
      const { statusCode: status } = response
      if (status === 200 || status === 206) return response
      discard(response)
      if (!redirectStatuses.includes(status)) {
        const statusLine = `${status} ${STATUS_CODES[status] ?? ''}`.trim()
        throw statusError(`${url.host} responded with ${statusLine}.`, status, response.headers)
      }
      url = redirectTarget(response, url)
    }
    throw new TransferError(`${first.host} redirected more than ${maxRedirects} times.`, false)
  }

  async close(): Promise<void> {
    await this.#agent?.destroy()
  }

  /** undici ignores its signal and its timeouts while it waits for a proxy's tunnel. */
  async #send(url: URL, headers: Record<string, string>, waitMs: number): Promise<FileResponse> {
    const { signal } = this
    this.#agent ??= new EnvHttpProxyAgent(proxyOptions(this.env))
    const response = request(url.origin + url.pathname + url.search, {
      dispatcher: this.#agent,
      headers,
      signal,
      headersTimeout: waitMs,
      bodyTimeout: waitMs,
    })
    const stoppable = signal ? unlessAborted(response, signal) : response
    return within(systemClock, waitMs, stoppable, stalled).catch((error: unknown) => {
      response.then(discard, () => {})
      throw error
    })
  }
}

export function discard({ body }: FileResponse): void {
  body.on('error', () => {}).destroy()
}

/** A step from http up to https stays with the server, as Python's clients have it. */
function isSameServer(first: URL, url: URL): boolean {
  return url.origin === first.origin || (!first.port && url.origin === `https://${first.host}`)
}

function redirectTarget({ headers: { location } }: FileResponse, from: URL): URL {
  const isValid = typeof location === 'string' && URL.canParse(location, from.href)
  const target = isValid ? new URL(location, from) : undefined
  if (target?.protocol === 'http:' || target?.protocol === 'https:') return target
  throw new TransferError(`${from.host} redirected to something that is no http(s) URL.`, false)
}

interface TransferDetails {
  readonly status?: number | undefined
  /** How long the server has asked us to wait. */
  readonly waitMs?: number | undefined
  /** No connection was made, which is a wrong address unless that server has responded before. */
  readonly isUnreachable?: boolean
}

/** A failure of the network or the server. Its message is the cause, and holds no secret. */
export class TransferError extends Error {
  constructor(
    message: string,
    /** Whether a retry may help. */
    readonly isTransient: boolean,
    readonly details: TransferDetails = {},
  ) {
    super(message)
  }
}

const transientStatuses = [408, 429, 500, 502, 503, 504]
const shortBodyCodes = ['UND_ERR_SOCKET', 'UND_ERR_RES_CONTENT_LENGTH_MISMATCH', 'ECONNRESET']
const stallCodes = ['UND_ERR_HEADERS_TIMEOUT', 'UND_ERR_BODY_TIMEOUT', 'UND_ERR_CONNECT_TIMEOUT']

export function statusError(
  message: string,
  status: number,
  headers: IncomingHttpHeaders,
): TransferError {
  const waitMs = retryAfterMs(status, headers)
  return new TransferError(message, transientStatuses.includes(status), { status, waitMs })
}

export function networkError(error: unknown): TransferError {
  const code = systemCodeOf(error) ?? ''
  if (shortBodyCodes.includes(code)) {
    return new TransferError('The connection closed before the whole file had arrived.', true)
  }
  if (stallCodes.includes(code)) return stalled()
  const cause = messageOf(error).replace(/\.$/, '') || code
  const isUnreachable = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E\w+UNREACH|ETIMEDOUT)$/.test(code)
  const advice = isUnreachable
    ? 'Check the address and the network; behind a proxy, set HTTPS_PROXY.'
    : certificateAdvice(code)
  const isTransient = code === 'EAI_AGAIN' || code === 'ETIMEDOUT'
  return new TransferError(`${cause}. ${advice ?? ''}`.trimEnd(), isTransient, { isUnreachable })
}

function stalled(): TransferError {
  return new TransferError('The server stopped responding.', true)
}

/** The hub's `RateLimit: "api";r=0;t=55` outranks `Retry-After`, as in huggingface_hub. */
function retryAfterMs(status: number, headers: IncomingHttpHeaders): number | undefined {
  // Both count whole seconds, which the server may have rounded down.
  const afterSeconds = (seconds: string): number => (Number(seconds) + 1) * 1000
  const reset = /;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)/.exec(String(headers.ratelimit))?.[1]
  if (status === 429 && reset !== undefined) return afterSeconds(reset)
  const retryAfter = String(headers['retry-after']).trim()
  if (retryAfter === '0') return 0
  if (/^\d+$/.test(retryAfter)) return afterSeconds(retryAfter)
  // By the server's own clock, since ours may differ.
  const untilDate = Date.parse(retryAfter) - (Date.parse(String(headers.date)) || Date.now())
  return untilDate >= 0 ? untilDate + 1000 : undefined
}

/** huggingface_hub's, for a server that is busy or away and does not say for how long. */
const retryDelaysMs = [1000, 2000, 4000, 8000, 8000]
const reconnectMs = 250
/** Twice the window of the hub's rate limits. */
const maxWaitMs = 600_000

/**
 * Runs `attempt` again after each transient error. The count starts again whenever `progress` has
 * grown. Rejects with a `TransferError`, or with the attempt's own `ServeError`.
 */
export function withRetries<Result>(
  url: string | URL,
  { settings: { logger, clock = systemClock }, options: { signal } }: OpenContext,
  attempt: () => Promise<Result>,
  progress: () => number = () => 0,
): Promise<Result> {
  let [retries, furthest, hasResponded] = [0, 0, false]
  function delayMs(error: unknown): number | undefined {
    if (!(error instanceof TransferError) || signal?.aborted) return undefined
    const { status, isUnreachable, waitMs: requestedMs } = error.details
    if (progress() > furthest) [retries, furthest] = [0, progress()]
    hasResponded ||= !isUnreachable
    const backoff = retryDelaysMs[retries++]
    if (backoff === undefined || !(error.isTransient || (isUnreachable && hasResponded)))
      return undefined
    const waitMs = requestedMs ?? (status !== undefined || isUnreachable ? backoff : reconnectMs)
    const wait = `${waitMs / 1000} s`
    if (waitMs > maxWaitMs)
      throw new TransferError(
        `${error.message} It asks for a wait of ${wait}.`,
        true,
        error.details,
      )
    logger.warn(`Trying ${redactUrl(url)} again in ${wait}. ${error.message}`)
    return waitMs
  }
  return retry(() => attempt().catch(rethrowAsTransferError), { clock, signal, delayMs })
}

export function rethrowAsTransferError(error: unknown): never {
  throw error instanceof ServeError || error instanceof TransferError ? error : networkError(error)
}
