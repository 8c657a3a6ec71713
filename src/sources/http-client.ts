import { addAbortListener } from 'node:events'
import { STATUS_CODES } from 'node:http'
import { setTimeout as delay } from 'node:timers/promises'
import { type Dispatcher, EnvHttpProxyAgent, request } from 'undici'
import { systemClock, within } from '../core/clock.js'
import { messageOf, ServeError, systemCodeOf } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import { basicAuthorization, certificateAdvice, proxyOptions } from '../formats/outgoing-http.js'
import { redactUrl } from '../formats/redact.js'

export type HttpResponse = Dispatcher.ResponseData

export interface GetOptions {
  /** Sent to the first URL's origin only. */
  readonly authorization?: string | undefined
  /** Gives headers in place of that, likewise. */
  readonly sign?: ((url: URL) => Record<string, string>) | undefined
  /** Throws to refuse a URL. It sees the first one and every redirect. */
  readonly checkUrl?: ((url: URL) => void) | undefined
  /** Try once and briefly, because the caller has something to fall back on. */
  readonly isOptional?: boolean | undefined
}

/** A fault of the network or the server. Its message is the cause, and holds no secret. */
export class TransferError extends Error {
  constructor(
    message: string,
    /** Whether trying again at once may help. */
    readonly isPassing: boolean,
    readonly status?: number,
  ) {
    super(message)
  }
}

const defaultStallMs = 60_000
const optionalWaitMs = 5000
const retryDelaysMs = [250, 1000]
const mostRedirects = 10
const redirectStatuses = [301, 302, 303, 307, 308]
const passingStatuses = [408, 429, 500, 502, 503, 504]
const shortBodyCodes = ['UND_ERR_SOCKET', 'UND_ERR_RES_CONTENT_LENGTH_MISMATCH', 'ECONNRESET']
const stallCodes = ['UND_ERR_HEADERS_TIMEOUT', 'UND_ERR_BODY_TIMEOUT', 'UND_ERR_CONNECT_TIMEOUT']

/** GETs through the environment's proxy, with redirects, stall timeouts and retries. */
export class HttpClient {
  #agent: Dispatcher | undefined

  constructor(
    private readonly env: NodeJS.ProcessEnv,
    private readonly logger: Logger,
    private readonly signal: AbortSignal | undefined,
    private readonly stallMs = defaultStallMs,
  ) {}

  /**
   * Hands a 200 response to `consume`, again after a passing fault, also one in mid-body. Rejects
   * with a `TransferError`, or with a `ServeError` from one of the callbacks.
   */
  async get<Result>(
    url: URL,
    options: GetOptions,
    consume: (response: HttpResponse) => Promise<Result>,
  ): Promise<Result> {
    for (let attempt = 0; ; attempt++) {
      let response: HttpResponse | undefined
      try {
        response = await this.#follow(url, options)
        return await consume(response)
      } catch (error) {
        if (response) discard(response)
        if (error instanceof ServeError || this.signal?.aborted) throw error
        const fault = error instanceof TransferError ? error : this.#describe(error)
        const wait = retryDelaysMs[attempt]
        if (!fault.isPassing || options.isOptional || wait === undefined) throw fault
        this.logger.warn(`Trying ${redactUrl(url)} again. ${fault.message}`)
        await delay(wait, undefined, { signal: this.signal })
      }
    }
  }

  async close(): Promise<void> {
    await this.#agent?.destroy()
  }

  async #follow(first: URL, options: GetOptions): Promise<HttpResponse> {
    const authorization = options.authorization ?? basicAuthorization(first)
    const waitMs = options.isOptional ? optionalWaitMs : this.stallMs
    let url = first
    for (let hop = 0; hop <= mostRedirects; hop++) {
      options.checkUrl?.(url)
      const headers: Record<string, string> = {
        'user-agent': 'ortserve',
        'accept-encoding': 'identity',
      }
      if (url.origin === first.origin) {
        Object.assign(headers, options.sign?.(url) ?? (authorization && { authorization }))
      }
      const response = await this.#send(url, headers, waitMs)
      const { statusCode: status } = response
      if (status === 200) return response
      discard(response)
      if (!redirectStatuses.includes(status)) {
        const answer = `${status} ${STATUS_CODES[status] ?? ''}`.trim()
        const isPassing = passingStatuses.includes(status)
        throw new TransferError(`${url.host} answered ${answer}.`, isPassing, status)
      }
      url = redirectTarget(response, url)
    }
    throw new TransferError(`${first.host} redirected more than ${mostRedirects} times.`, false)
  }

  /** undici heeds neither its signal nor its timeouts while it waits for a proxy's tunnel. */
  async #send(url: URL, headers: Record<string, string>, waitMs: number): Promise<HttpResponse> {
    this.#agent ??= new EnvHttpProxyAgent(proxyOptions(this.env))
    const response = request(url.origin + url.pathname + url.search, {
      dispatcher: this.#agent,
      headers,
      signal: this.signal,
      headersTimeout: waitMs,
      bodyTimeout: waitMs,
    })
    const { signal } = this
    let listening: Disposable | undefined
    const aborted = new Promise<never>((_, reject) => {
      listening = signal && addAbortListener(signal, () => reject(signal.reason))
    })
    try {
      return await within(systemClock, waitMs, Promise.race([response, aborted]), stalled)
    } catch (error) {
      response.then(discard, () => {})
      throw error
    } finally {
      listening?.[Symbol.dispose]()
    }
  }

  #describe(error: unknown): TransferError {
    const code = systemCodeOf(error) ?? ''
    if (shortBodyCodes.includes(code)) {
      return new TransferError('The connection closed before the whole file had arrived.', true)
    }
    if (stallCodes.includes(code)) return stalled()
    const cause = messageOf(error).replace(/\.$/, '') || code
    const advice = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E\w+UNREACH|ETIMEDOUT)$/.test(code)
      ? 'Check the address and the network; behind a proxy, set HTTPS_PROXY.'
      : certificateAdvice(code)
    return new TransferError(
      `${cause}. ${advice ?? ''}`.trimEnd(),
      code === 'EAI_AGAIN' || code === 'ETIMEDOUT',
    )
  }
}

function stalled(): TransferError {
  return new TransferError('The server stopped answering.', true)
}

function discard({ body }: HttpResponse): void {
  body.on('error', () => {}).destroy()
}

function redirectTarget({ headers: { location } }: HttpResponse, from: URL): URL {
  const isValid = typeof location === 'string' && URL.canParse(location, from.href)
  const target = isValid ? new URL(location, from) : undefined
  if (target?.protocol === 'http:' || target?.protocol === 'https:') return target
  throw new TransferError(`${from.host} redirected to something that is no http(s) URL.`, false)
}
