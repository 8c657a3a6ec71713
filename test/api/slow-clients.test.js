import { setTimeout as delay } from 'node:timers/promises'
import t from 'tap'
import { call, serve, set } from '../support/cli.js'
import { gatedHandler, openGate } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { openSocket, postHead } from '../support/sockets.js'

const files = {
  ...modelFolder('gated', { handler: gatedHandler }),
  ...modelFolder('size', { handler: 'export default { handle: ([{ bytes }]) => [bytes.length] }' }),
  ...modelFolder('flood', { handler: 'export default { handle: () => [Buffer.alloc(5e7)] }' }),
}
const settings = ['client_idle_timeout=1', 'max_response_size=100000000']
const server = await serve(t, ['gated', 'size', 'flood', ...set(...settings)], { files })

t.test('a client that stalls is cut off, and one that waits for its response is not', async (t) => {
  const waiting = server.predict('gated', 'patient')
  const [silent, inHeaders, inBody, deaf] = await Promise.all(
    [1, 2, 3, 4].map(() => openSocket(t, server.inference)),
  )
  inHeaders.socket.write('POST /predictions/size HTTP/1.1\r\nhost: loc')
  inBody.socket.write(`${postHead('/predictions/size', 10)}half`)
  deaf.socket.pause().write(postHead('/predictions/flood', 0))

  t.strictSame(await silent.closed, { text: '', error: undefined })
  for (const { closed } of [inHeaders, inBody])
    t.match((await closed).text, /^HTTP\/1.1 408 .*client_idle_timeout \(1 s\)/s)
  await server.logged(/The response of model flood could not be delivered/)
  openGate(server, 'gated')
  t.equal((await waiting).text, 'patient')
})

t.test('a slow but steady upload is served', async (t) => {
  const { socket, closed } = await openSocket(t, server.inference)
  socket.write(postHead('/predictions/size', 30, 'connection: close'))
  for (let sent = 0; sent < 30; sent++) await delay(50, socket.write('x'))
  t.match((await closed).text, /^HTTP\/1.1 200 .*\r\n30$/s)
})

t.test('headers over the limit get 431', async (t) => {
  const { body } = await call(`${server.inference}/ping`, { headers: { big: 'x'.repeat(17_000) } })
  t.match(body, { code: 431, message: /over 16384 bytes/ })
})
