import { randomUUID } from 'node:crypto'
import { maxHeaderSize, STATUS_CODES } from 'node:http'
import type { Socket } from 'node:net'
import { type Failure, systemCodeOf } from '../../core/errors.js'
import { toErrorBody } from './error-body.js'

/** For a caller to send all of its request. The wait for the answer has no limit here. */
export const uploadLimitMs = 300_000

export const invalidHttp: Failure = { code: 'BAD_REQUEST', message: 'Invalid HTTP message.' }

export function tooSlow(idleMs: number): Failure {
  return {
    code: 'REQUEST_TIMEOUT',
    message: 'The request arrived too slowly.',
    detail: `Its headers, and each pause in its body, may take client_idle_timeout (${idleMs / 1000} s); all of it may take ${uploadLimitMs / 1000} s.`,
  }
}

/** Answers what never became a request, and closes the connection. Gives the status, if it sent one. */
export function answerClientError(
  error: Error,
  socket: Socket,
  idleMs: number,
): number | undefined {
  const code = systemCodeOf(error) ?? ''
  // A connection that was opened ahead of need would take an answer for that of its first request.
  if (!socket.writable || socket.bytesRead === 0 || !/^(HPE_|ERR_HTTP_)/.test(code)) {
    socket.destroy()
    return undefined
  }
  const errorBody = toErrorBody(failureOf(error, code, idleMs))
  const body = `${JSON.stringify(errorBody, null, 2)}\n`
  const head = [
    `HTTP/1.1 ${errorBody.code} ${STATUS_CODES[errorBody.code]}`,
    `x-request-id: ${randomUUID()}`,
    'content-type: application/json',
    `content-length: ${Buffer.byteLength(body)}`,
    'connection: close',
  ]
  socket.write(`${head.join('\r\n')}\r\n\r\n${body}`)
  socket.destroySoon()
  return errorBody.code
}

function failureOf(error: Error, code: string, idleMs: number): Failure {
  if (code === 'ERR_HTTP_REQUEST_TIMEOUT') return tooSlow(idleMs)
  if (code !== 'HPE_HEADER_OVERFLOW') return { ...invalidHttp, detail: error.message }
  const message = `The URL and the headers together are over ${maxHeaderSize} bytes.`
  return { code: 'REQUEST_TOO_LARGE', status: 431, message, detail: 'Put the data in the body.' }
}
