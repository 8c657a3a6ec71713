// Errors for what never became a request: bytes that are not HTTP, or that came too slowly.

import { randomUUID } from 'node:crypto'
import { maxHeaderSize, type ServerResponse, STATUS_CODES } from 'node:http'
import type { Socket } from 'node:net'
import { type Failure, systemCodeOf } from '../../base/core/errors.js'
import { toErrorBody } from './errors.js'
import { responseOn, uploadLimitMs } from './sockets.js'

export const invalidHttp: Failure = { code: 'BAD_REQUEST', message: 'Invalid HTTP message.' }

export function tooSlow(idleMs: number): Failure {
  return {
    code: 'REQUEST_TIMEOUT',
    message: 'The request arrived too slowly.',
    detail: `Its headers, and each pause in its body, may take client_idle_timeout (${idleMs / 1000} s); all of it may take ${uploadLimitMs / 1000} s.`,
  }
}

/** Node repeats a parser's error for each further read. */
const deferred = new WeakSet<ServerResponse>()

/** Sends the error after the responses to the whole requests ahead of it, and closes the connection. */
export function rejectMalformed(
  error: Error,
  socket: Socket,
  idleMs: number,
  countResponse: (status: number) => void,
): void {
  const code = systemCodeOf(error) ?? ''
  // A connection that was opened ahead of need would take the error for its first response.
  if (!socket.writable || socket.bytesRead === 0 || !/^(HPE_|ERR_HTTP_)/.test(code)) {
    socket.destroy()
    return
  }
  const ahead = responseOn(socket)
  if (ahead?.req.complete) {
    if (deferred.has(ahead)) return
    deferred.add(ahead)
    ahead.once('finish', () => rejectMalformed(error, socket, idleMs, countResponse))
    return
  }
  const failure = failureOf(error, code, idleMs)
  const errorBody = toErrorBody(failure)
  const body = `${JSON.stringify(errorBody, null, 2)}\n`
  const head = [
    `HTTP/1.1 ${errorBody.code} ${STATUS_CODES[errorBody.code]}`,
    `x-request-id: ${randomUUID()}`,
    `x-error-code: ${failure.code}`,
    'content-type: application/json',
    `content-length: ${Buffer.byteLength(body)}`,
    'connection: close',
  ]
  socket.write(`${head.join('\r\n')}\r\n\r\n${body}`)
  socket.destroySoon()
  countResponse(errorBody.code)
}

function failureOf(error: Error, code: string, idleMs: number): Failure {
  if (code === 'ERR_HTTP_REQUEST_TIMEOUT') return tooSlow(idleMs)
  if (code !== 'HPE_HEADER_OVERFLOW') return { ...invalidHttp, detail: error.message }
  const message = `The URL and the headers together are over ${maxHeaderSize} bytes.`
  return { code: 'HEADERS_TOO_LARGE', message, detail: 'Put the data in the body.' }
}
