import { readFileSync } from 'node:fs'
import { validateHeaderName, validateHeaderValue } from 'node:http'
import type { Readable } from 'node:stream'
import { Agent, type Dispatcher, EnvHttpProxyAgent } from 'undici'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { redactUrl } from '../../base/formats/messages.js'
import { basicAuthorization, proxyOptions } from '../../base/formats/outgoing-http.js'
import { decodeText } from '../../base/formats/text-file.js'
import type { HeaderFlags } from '../flags.js'
import { connectionError, RequestError, responseError } from './request-error.js'

export type Response = Dispatcher.ResponseData

/** Consumes a 2xx response. */
export type ReadResponse<Result> = (response: Response) => Promise<Result>

/** A request's body, which can be sent any number of times. */
export interface Payload {
  readonly contentType: string | undefined
  readonly size: number
  open(): Buffer | Readable
}

export function payloadOf(body: Buffer, contentType: string | undefined): Payload {
  return { contentType, size: body.length, open: () => body }
}

/** SageMaker's default. */
const idleTimeoutMs = 600_000
const reservedHeader = /^(connection|content-length|expect|keep-alive|transfer-encoding|upgrade)$/

/** One URL of a running server, ours or another. A request that fails rejects with a `RequestError`. */
export class Endpoint {
  readonly url: URL
  /** From the command line, with names in lower case. */
  readonly headers: Readonly<Record<string, string>>
  /** Whether the server has responded to any request, with any status. */
  hasResponded = false
  readonly #agent: Dispatcher

  constructor(address: string, { header = [], contentType }: HeaderFlags) {
    this.url = parseUrl(address)
    const lines = header.flatMap((it) => (it.startsWith('@') ? readHeaderFile(it.slice(1)) : it))
    if (contentType) lines.push(`content-type: ${contentType}`)
    const authorization = basicAuthorization(this.url)
    this.headers = {
      'user-agent': 'ortserve',
      ...(authorization && { authorization }),
      ...Object.fromEntries(lines.map(parseHeader)),
    }
    this.#agent = createAgent(this.url)
  }

  /** For messages: the URL without the parts that may be secret. */
  get name(): string {
    return redactUrl(this.url)
  }

  post<Result>({ contentType, size, open }: Payload, read: ReadResponse<Result>): Promise<Result> {
    return this.#request(this.url.pathname, read, {
      method: 'POST',
      headers: { ...this.headers, 'content-type': contentType, 'content-length': String(size) },
      body: open(),
      headersTimeout: idleTimeoutMs,
      bodyTimeout: idleTimeoutMs,
    })
  }

  /** Requests another path of the same server, with the same query. */
  get<Result>(path: string, timeoutMs: number, read: ReadResponse<Result>): Promise<Result> {
    return this.#request(path, read, {
      method: 'GET',
      headers: { ...this.headers, accept: 'application/json' },
      signal: AbortSignal.timeout(timeoutMs),
    })
  }

  /** Fails the requests in flight. Safe to call twice. */
  close(): Promise<void> {
    return this.#agent.destroy()
  }

  async #request<Result>(
    path: string,
    read: ReadResponse<Result>,
    options: Omit<Dispatcher.RequestOptions, 'path'>,
  ): Promise<Result> {
    const { origin, search } = this.url
    try {
      const response = await this.#agent.request({ ...options, origin, path: path + search })
      this.hasResponded = true
      if (response.statusCode >= 300) throw await responseError(response)
      return await read(response)
    } catch (error) {
      throw error instanceof RequestError || error instanceof ServeError
        ? error
        : connectionError(error)
    }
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

function parseUrl(text: string): URL {
  // As curl does, take "localhost:8080/..." for http.
  const whole = /^[\w.-]+:\d+(\/|$)/.test(text) ? `http://${text}` : text
  if (/^https?:\/\//i.test(whole) && URL.canParse(whole)) return new URL(whole)
  const detail = 'Write it as http://127.0.0.1:8080/predictions/MODEL.'
  throw new ServeError('USAGE', `"${redactUrl(text)}" is not an http(s) URL`, detail)
}

function readHeaderFile(path: string): string[] {
  try {
    return decodeText(readFileSync(path))
      .split(/[\r\n]/)
      .filter((line) => line.trim() !== '')
  } catch (error) {
    throw new ServeError('USAGE', `Cannot read the headers in ${path}: ${messageOf(error)}`)
  }
}

/** No message quotes a value, which may be a key. */
function parseHeader(line: string): [name: string, value: string] {
  const colon = line.indexOf(':')
  const name = line.slice(0, Math.max(colon, 0)).trim().toLowerCase()
  const value = line.slice(colon + 1).trim()
  try {
    validateHeaderName(name)
    validateHeaderValue(name, value)
  } catch {
    const detail = 'Write it as --header "Authorization: Bearer KEY", in ASCII and on one line.'
    throw new ServeError('USAGE', 'A header is not valid', detail)
  }
  if (reservedHeader.test(name)) throw new ServeError('USAGE', `--header cannot set ${name}.`)
  return [name, value]
}
