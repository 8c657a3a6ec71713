import { lstat, rm } from 'node:fs/promises'
import { connect } from 'node:net'
import { systemCodeOf } from '../core/errors.js'

const greetingTimeoutMs = 500

/**
 * Resolves with what the program that listens on a socket says first, which may be nothing. If it
 * has died and left the socket's file, removes that, and resolves with undefined.
 */
export async function greetOrRemove(path: string): Promise<string | undefined> {
  const greeting = await new Promise<string | undefined>((resolve) => {
    let received: string | undefined = ''
    const socket = connect(path).setEncoding('utf8')
    socket.setTimeout(greetingTimeoutMs, () => socket.destroy())
    socket.once('data', (text: string) => {
      received = text
      socket.destroy()
    })
    socket.on('error', (error) => {
      if (['ECONNREFUSED', 'ENOENT'].includes(systemCodeOf(error) ?? '')) received = undefined
    })
    socket.once('close', () => resolve(received))
  })
  const isLeftOver =
    greeting === undefined && (await lstat(path).catch(() => undefined))?.isSocket()
  if (isLeftOver) await rm(path, { force: true })
  return greeting
}
