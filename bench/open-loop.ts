import { connect, type Socket } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'

export interface Offer {
  readonly url: string
  readonly body: string
  readonly headers?: readonly string[]
  /** Requests a second, whatever becomes of the earlier ones. */
  readonly rate: number
  readonly seconds: number
  /** The clients close their connection after this long with no response. */
  readonly hangUpMs?: number | undefined
}

export interface Response {
  /** 0 if the client hung up, and -1 if the server did. */
  readonly status: number
  readonly ms: number
  /** From the start of the load. */
  readonly atMs: number
  readonly hasRetryAfter: boolean
}

interface Line {
  readonly socket: Socket
  sentAt: number | undefined
}

const maxConnections = 2000

/** Sends at a fixed rate, over bare sockets, since an HTTP client would take a core to do so. */
export async function offerLoad(offer: Offer): Promise<Response[]> {
  const { port, pathname } = new URL(offer.url)
  const head = [`POST ${pathname} HTTP/1.1`, 'host: localhost', 'content-type: application/json']
  const length = `content-length: ${Buffer.byteLength(offer.body)}`
  const request = Buffer.from(
    [...head, length, ...(offer.headers ?? []), '', offer.body].join('\r\n'),
  )
  const responses: Response[] = []
  const [free, waiting] = [new Set<Line>(), new Set<Line>()]
  const startedAt = performance.now()

  const end = (line: Line, status: number, hasRetryAfter = false): void => {
    if (!waiting.delete(line)) return
    const now = performance.now()
    responses.push({ status, ms: now - (line.sentAt ?? now), atMs: now - startedAt, hasRetryAfter })
  }
  const open = (): Line => {
    const line: Line = {
      socket: connect(Number(port), '127.0.0.1').setNoDelay(),
      sentAt: undefined,
    }
    // Each response is small, and comes in one piece.
    line.socket.on('data', (bytes) => {
      end(line, Number(bytes.toString('latin1', 9, 12)), bytes.includes('retry-after'))
      free.add(line)
    })
    line.socket.on('error', () => {})
    line.socket.on('close', () => {
      end(line, -1)
      free.delete(line)
    })
    return line
  }

  for (
    let sent = 0, now = startedAt;
    now - startedAt < offer.seconds * 1000;
    now = performance.now()
  ) {
    for (const line of waiting) {
      if (now - (line.sentAt ?? now) < (offer.hangUpMs ?? Number.POSITIVE_INFINITY)) break
      end(line, 0)
      line.socket.destroy()
    }
    const due = ((now - startedAt) * offer.rate) / 1000
    for (; sent < due && waiting.size < maxConnections; sent++) {
      const [line = open()] = free
      free.delete(line)
      line.sentAt = performance.now()
      waiting.add(line)
      line.socket.write(request)
    }
    await delay(2)
  }
  for (const { socket } of [...free, ...waiting]) socket.destroy()
  waiting.clear()
  return responses
}
