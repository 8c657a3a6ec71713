import { once } from 'node:events'
import { connect, createServer } from 'node:net'

/** A bare connection. `closed` resolves with all that the server sent, and the error if it was reset. */
export async function openSocket(t, url) {
  const socket = connect(new URL(url).port, '127.0.0.1')
  const seen = { text: '', error: undefined }
  socket.setEncoding('latin1').on('data', (text) => {
    seen.text += text
  })
  socket.on('error', ({ code }) => {
    seen.error = code
  })
  const closed = new Promise((resolve) => socket.once('close', () => resolve(seen)))
  t.teardown(() => socket.destroy())
  await once(socket, 'connect')
  return { socket, seen, closed }
}

export function postHead(path, length, ...headers) {
  const lines = [
    `POST ${path} HTTP/1.1`,
    'host: localhost',
    `content-length: ${length}`,
    ...headers,
  ]
  return `${lines.join('\r\n')}\r\n\r\n`
}

/** For a program that must be told its port before it starts. */
export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await once(server.close(), 'close')
  return port
}
