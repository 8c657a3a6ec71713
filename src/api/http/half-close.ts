import type { ServerResponse } from 'node:http'
import type { Socket } from 'node:net'

const statusLineStart = 'HTTP/1.1 '
/** A chunk's size may begin with zeros, but Go's client takes only 16 digits. */
const maxZeros = 8
/** A FIN this soon after the request is most likely a half-close, whose answer may still come in one piece. */
const promptMs = 10
const firstPauseMs = 50
const maxPauseMs = 8000

/** The response whose turn it is. Node has no public name for it. */
export function responseOn(socket: Socket): ServerResponse | undefined {
  return (socket as { _httpMessage?: ServerResponse | null })._httpMessage ?? undefined
}

/**
 * A client that has half-closed and one that has gone both send a FIN, but only the second answers
 * data with a reset. So this sends early, one at a time, bytes that any answer could go on with.
 * Node reads nothing after a FIN, so it takes a further write, even an empty one, to meet the reset.
 */
export function probeAfterFin(socket: Socket, waitedMs: number): void {
  const write = socket.write.bind(socket) as (...args: unknown[]) => boolean
  const end = socket.end.bind(socket) as (...args: unknown[]) => Socket
  let sentOfStatusLine = 0
  let zeros = 0
  socket.write = (data, ...rest: unknown[]) => {
    const unsent = sentOfStatusLine === 0 ? data : data.slice(sentOfStatusLine)
    if (data.length > 0) sentOfStatusLine = zeros = 0
    return write(unsent, ...rest)
  }
  socket.end = (...args: unknown[]) => {
    // Python's client would take the zeros of a stream that is broken off for its last chunk.
    if (zeros > 0) socket.write('1')
    return end(...args)
  }

  const sendByte = (response: ServerResponse): void => {
    if (!response.headersSent) {
      if (sentOfStatusLine < statusLineStart.length) write(statusLineStart[sentOfStatusLine++])
    } else if (response.chunkedEncoding && !response.writableEnded && zeros++ < maxZeros) write('0')
  }
  const probe = (pauseMs: number, maySend = true): void => {
    const response = responseOn(socket)
    if (response === undefined || !socket.writable) return
    // A write that waits will meet the reset itself.
    if (socket.writableLength === 0) {
      if (maySend) sendByte(response)
      write('')
    }
    timer = setTimeout(probe, pauseMs, Math.min(2 * pauseMs, maxPauseMs))
  }
  let timer: NodeJS.Timeout | undefined
  socket.once('close', () => clearTimeout(timer))
  probe(firstPauseMs, waitedMs > promptMs)
}
