// What HTTP and gRPC need from TCP: listening, a write's progress, and telling whether a client is gone.

import { once } from 'node:events'
import type { ServerResponse } from 'node:http'
import type { ListenOptions, Server, Socket } from 'node:net'
import { systemCodeOf } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'

/** TCP probes keep a balancer from forgetting a connection that is waiting for a long response. */
export const keepAliveProbeMs = 30_000
/** For a client to send all of its request. The wait for the response has no limit here. */
export const uploadLimitMs = 300_000

/** How long a client may stall while it sends or reads. */
export function idleMsOf(config: { readonly client_idle_timeout: number }): number {
  return Math.ceil(Math.min(config.client_idle_timeout * 1000, uploadLimitMs))
}

/** Rejects with the system's error. */
export async function listenOn(
  server: Server,
  address: ListenOptions,
  logger: Logger,
): Promise<void> {
  // The name may stand for ::1 first, and most clients try 127.0.0.1.
  const host = address.host === 'localhost' ? '127.0.0.1' : address.host
  await once(server.listen({ ...address, host, backlog: 4096 }), 'listening')
  // Such as running out of descriptors. With no listener, it would end the server.
  server.on('error', ({ message }) => logger.error(`Cannot accept a connection: ${message}`))
}

interface Handle {
  readonly writeQueueSize?: number
  /** The TCP connection under TLS, whose own count stands still until a whole write is done. */
  readonly _parent?: Handle
}

/** What the system has yet to take of the writes in progress. */
export function unsentBytes(socket: Socket): number {
  const { _handle: handle } = socket as { _handle?: Handle }
  return (handle?._parent ?? handle)?.writeQueueSize ?? 0
}

/** It changes whenever the system takes more of what has been written. */
export function sentBytes(socket: Socket): number {
  return socket.bytesWritten - socket.writableLength - unsentBytes(socket)
}

const resetWindowMs = 30_000

/** A balancer that has forgotten a connection lets the write succeed, and resets it afterwards. */
export function watchForReset(socket: Socket, onReset: () => void): void {
  const { bytesRead } = socket
  const earlier = watchers.get(socket)
  if (earlier?.bytesRead === bytesRead) {
    earlier.listeners.push(onReset)
    return
  }
  const listeners = [onReset]
  const onError = (error: Error): void => {
    const hasAskedAgain = socket.bytesRead > bytesRead
    if (!hasAskedAgain && systemCodeOf(error) === 'ECONNRESET') for (const it of listeners) it()
  }
  // One watcher at a time, however many responses the connection carries.
  earlier?.stop()
  const stop = (): void => {
    clearTimeout(timer)
    socket.off('error', onError)
  }
  const timer = setTimeout(stop, resetWindowMs).unref()
  watchers.set(socket, { bytesRead, listeners, stop })
  socket.once('error', onError)
}

const watchers = new WeakMap<
  Socket,
  { bytesRead: number; listeners: (() => void)[]; stop(): void }
>()

const statusLineStart = 'HTTP/1.1 '
/** A chunk's size may begin with zeros, but Go's client takes only 16 digits. */
const maxZeros = 8
/** A FIN this soon after the request is most likely a half-close, whose response may still come in one piece. */
const promptMs = 10
const firstPauseMs = 50
const maxPauseMs = 8000

/** The response whose turn it is. Node has no public name for it. */
export function responseOn(socket: Socket): ServerResponse | undefined {
  return (socket as { _httpMessage?: ServerResponse | null })._httpMessage ?? undefined
}

/**
 * A client that has half-closed and one that has gone both send a FIN, but only the second replies
 * to data with a reset. So this sends early, one at a time, bytes that any response could go on with.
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
