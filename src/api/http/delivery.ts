import type { ServerResponse } from 'node:http'
import type { Socket } from 'node:net'
import { systemCodeOf } from '../../base/core/errors.js'

/** A connection that was silent for less than this has not been forgotten by anything on its way. */
const forgettableAfterMs = 1000
const resetWindowMs = 30_000

/** For a response that is over. Calls back, with the cause, if the client cannot have got it all. */
export function checkDelivery(
  response: ServerResponse,
  startedAt: number,
  onLoss: (cause: string) => void,
): void {
  const { socket } = response.req
  const ms = performance.now() - startedAt
  // A write that fails also counts as finished, but leaves its error on the socket.
  if (!response.writableFinished || socket.errored)
    onLoss(`the connection closed after ${toSeconds(ms)} s`)
  else if (ms > forgettableAfterMs)
    watchForReset(socket, () =>
      onLoss(`the connection was reset when it was sent, after ${toSeconds(ms)} s`),
    )
}

interface Handle {
  readonly writeQueueSize?: number
  /** The TCP connection under TLS, whose own count stands still until a whole write is done. */
  readonly _parent?: Handle
}

/** What the system has yet to take of the writes under way. */
export function unsentBytes(socket: Socket): number {
  const { _handle: handle } = socket as { _handle?: Handle }
  return (handle?._parent ?? handle)?.writeQueueSize ?? 0
}

/** It changes whenever the system takes more of what has been written. */
export function sentBytes(socket: Socket): number {
  return socket.bytesWritten - socket.writableLength - unsentBytes(socket)
}

/** Calls back once, when the answer has gone out or never can. */
export function whenOver(response: ServerResponse, listener: () => void): void {
  const { socket } = response.req
  if (response.closed || socket.closed) {
    listener()
  } else if (response.socket !== null) {
    response.on('close', listener)
  } else {
    // It is pipelined behind another, and hears nothing of the connection until its turn.
    socket.setMaxListeners(0).once('close', listener)
    response.once('socket', () => {
      socket.off('close', listener)
      response.on('close', listener)
    })
  }
}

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
  // One watcher at a time, however many answers the connection carries.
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

function toSeconds(ms: number): string {
  return (ms / 1000).toFixed(1)
}
