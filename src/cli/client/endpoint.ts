import type { Readable } from 'node:stream'
import { Agent, type Dispatcher, EnvHttpProxyAgent } from 'undici'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { redactUrl } from '../../base/formats/messages.js'
import { basicAuthorization, proxyOptions } from '../../base/formats/outgoing-http.js'

/** With names in lower case. */
export type Headers = Readonly<Record<string, string>>

export type Response = Dispatcher.ResponseData

/** A request's body, which can be sent any number of times. */
export interface Payload {
  readonly contentType: string | undefined
  readonly size: number
  open(): Buffer | Readable
}

/** SageMaker's default. */
const longestSilenceMs = 600_000

/** One URL of a running server, with the connections to it. */
export class Endpoint {
  /** For messages: without the parts that may be secret. */
  readonly name: string
  readonly #headers: Headers
  readonly #agent: Dispatcher

  constructor(
    readonly url: URL,
    headers: Headers,
  ) {
    this.name = redactUrl(url)
    const authorization = basicAuthorization(url)
    this.#headers = {
      'user-agent': 'ortserve',
      ...(authorization && { authorization }),
      ...headers,
    }
    this.#agent = createAgent(url)
  }

  post({ contentType, size, open }: Payload): Promise<Response> {
    return this.#agent.request({
      origin: this.url.origin,
      path: this.url.pathname + this.url.search,
      method: 'POST',
      headers: { ...this.#headers, 'content-type': contentType, 'content-length': String(size) },
      body: open(),
      headersTimeout: longestSilenceMs,
      bodyTimeout: longestSilenceMs,
    })
  }

  /** Asks another path of the same server, with the same query. */
  get(path: string, timeoutMs: number): Promise<Response> {
    return this.#agent.request({
      origin: this.url.origin,
      path: path + this.url.search,
      method: 'GET',
      headers: { ...this.#headers, accept: 'application/json' },
      signal: AbortSignal.timeout(timeoutMs),
    })
  }

  /** Fails the requests that are under way. Safe to call twice. */
  close(): Promise<void> {
    return this.#agent.destroy()
  }
}

function createAgent({ hostname }: URL): Dispatcher {
  // A proxy's loopback is not this machine's.
  if (/^(localhost|127(\.\d+){3}|\[::1\]|0\.0\.0\.0)$/.test(hostname)) return new Agent()
  try {
    return new EnvHttpProxyAgent(proxyOptions(process.env))
  } catch (error) {
    throw new ServeError('INVALID_CONFIG', 'Cannot use the proxy', messageOf(error))
  }
}
