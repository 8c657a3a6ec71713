import { connect, type Socket } from 'node:net'
import { systemCodeOf } from '../../src/base/core/errors.js'

export interface Message {
  readonly method: string
  readonly path: string
  readonly headers?: Readonly<Record<string, string>>
  readonly body?: string
}

export interface Response {
  readonly kind: 'response'
  readonly status: number
  readonly headers: Readonly<Record<string, string>>
  readonly body: string
}

export type Reply =
  | Response
  | { readonly kind: 'cut' | 'refused' | 'silence' }
  | { readonly kind: 'broken'; readonly cause: string; readonly openedAt: number }

/** Far beyond any wait that a fault explains, also on a loaded machine. */
export const hangMs = 60_000

/**
 * One keep-alive connection, opened again when it is gone. An HTTP library would hide what the run
 * looks for: it may retry a request, and it discards a response that nobody asked for.
 */
export class Connection {
  readonly #onStray: (text: string) => void
  #socket: Socket | undefined
  #received = ''
  #settle: ((reply: Reply) => void) | undefined

  constructor(onStray: (text: string) => void) {
    this.#onStray = onStray
  }

  get isOpen(): boolean {
    return this.#socket !== undefined
  }

  get isBusy(): boolean {
    return this.#settle !== undefined
  }

  /** One at a time. `port` is used only if a new connection is needed. */
  send(port: number, { method, path, headers = {}, body = '' }: Message): Promise<Reply> {
    this.#socket ??= this.#open(port)
    let head = `${method} ${path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: ${body.length}\r\n`
    for (const [name, value] of Object.entries(headers)) head += `${name}: ${value}\r\n`
    this.#socket.write(`${head}\r\n${body}`)
    return new Promise((resolve) => {
      const timer = setTimeout(() => this.#end({ kind: 'silence' }), hangMs)
      this.#settle = (reply) => {
        clearTimeout(timer)
        this.#settle = undefined
        resolve(reply)
      }
    })
  }

  cut(how: 'close' | 'reset' = 'close'): void {
    if (how === 'reset' && this.#socket?.connecting === false) this.#socket.resetAndDestroy()
    this.#end({ kind: 'cut' })
  }

  #open(port: number): Socket {
    const openedAt = performance.now()
    const socket = connect({ host: '127.0.0.1', port, noDelay: true })
    const lose = (cause: string): void => {
      if (socket !== this.#socket) return
      this.#end(
        cause === 'ECONNREFUSED' ? { kind: 'refused' } : { kind: 'broken', cause, openedAt },
      )
    }
    return socket
      .setEncoding('latin1')
      .on('data', (text: string) => this.#read(text))
      .on('error', (error) => lose(systemCodeOf(error) ?? error.message))
      .on('end', () => lose('closed by the server'))
  }

  #read(text: string): void {
    this.#received += text
    const parsed = this.isBusy ? parseResponse(this.#received) : undefined
    if (parsed !== undefined) {
      this.#received = parsed.rest
      this.#settle?.(parsed.response)
    }
    if (this.isBusy) return
    const hasStray = this.#received !== ''
    if (hasStray) this.#onStray(this.#received)
    if (hasStray || parsed?.response.headers.connection === 'close') this.cut()
  }

  #end(reply: Reply): void {
    this.#socket?.destroy()
    this.#socket = undefined
    this.#received = ''
    this.#settle?.(reply)
  }
}

/** Undefined until all of it has come. The run asks for no streams, so each has a length. */
function parseResponse(text: string): { response: Response; rest: string } | undefined {
  const headEnd = text.indexOf('\r\n\r\n')
  if (headEnd < 0) return undefined
  const [statusLine = '', ...lines] = text.slice(0, headEnd).split('\r\n')
  const headers: Record<string, string> = {}
  for (const line of lines) {
    const colon = line.indexOf(':')
    headers[line.slice(0, colon).toLowerCase()] = line.slice(colon + 1).trim()
  }
  const end = headEnd + 4 + Number(headers['content-length'] ?? 0)
  if (text.length < end) return undefined
  const status = Number(statusLine.split(' ')[1])
  const body = text.slice(headEnd + 4, end)
  return { response: { kind: 'response', status, headers, body }, rest: text.slice(end) }
}
