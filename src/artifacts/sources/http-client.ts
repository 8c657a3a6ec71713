import { STATUS_CODES } from 'node:http'
import { type Dispatcher, EnvHttpProxyAgent, request } from 'undici'
import { systemClock, unlessAborted, within } from '../../base/core/clock.js'
import { basicAuthorization, proxyOptions } from '../../base/formats/outgoing-http.js'
import { discard, type FileResponse } from './download.js'
import { stalled, statusError, TransferError } from './transfer-error.js'

export interface GetOptions {
  readonly headers?: Record<string, string> | undefined
  /** Sent to the first URL's origin only. */
  readonly authorization?: string | undefined
  /** Gives headers in place of that, for the first URL and for every redirect. */
  readonly sign?: ((url: URL) => Record<string, string>) | undefined
  /** Throws to refuse a URL. It sees the first one and every redirect. */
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

  /** Resolves with a 200 or 206 response, whose body the client must read or discard. */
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
        const answer = `${status} ${STATUS_CODES[status] ?? ''}`.trim()
        throw statusError(`${url.host} answered ${answer}.`, status, response.headers)
      }
      url = redirectTarget(response, url)
    }
    throw new TransferError(`${first.host} redirected more than ${maxRedirects} times.`, false)
  }

  async close(): Promise<void> {
    await this.#agent?.destroy()
  }

  /** undici heeds neither its signal nor its timeouts while it waits for a proxy's tunnel. */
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
