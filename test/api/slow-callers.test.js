import { setTimeout as delay } from 'node:timers/promises'
import t from 'tap'
import { call, serve } from '../support/cli.js'
import { gatedHandler, openGate, until } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { openSocket, postHead } from '../support/sockets.js'

const files = {
  ...modelFolder('gated', { handler: gatedHandler }),
  ...modelFolder('size', { handler: 'export default { handle: ([{ bytes }]) => [bytes.length] }' }),
  ...modelFolder('flood', { handler: 'export default { handle: () => [Buffer.alloc(5e7)] }' }),
}
const start = (t, ...settings) =>
  serve(t, ['gated', 'size', 'flood', ...settings.flatMap((it) => ['--set', it])], { files })

t.test('a caller that stalls is cut off, and one that waits for its answer is not', async (t) => {
  const server = await start(t, 'client_idle_timeout=1', 'max_response_size=100000000')
  const waiting = server.predict('gated', 'patient')
  const [silent, inHeaders, inBody, deaf] = await Promise.all(
    [1, 2, 3, 4].map(() => openSocket(t, server.inference)),
  )
  inHeaders.socket.write('POST /predictions/size HTTP/1.1\r\nhost: loc')
  inBody.socket.write(`${postHead('/predictions/size', 10)}half`)
  deaf.socket.pause().write(postHead('/predictions/flood', 0))

  t.same(await silent.closed, { text: '', error: undefined })
  for (const { closed } of [inHeaders, inBody])
    t.match((await closed).text, /^HTTP\/1.1 408 .*client_idle_timeout \(1 s\)/s)
  await server.logged(/The answer of model flood could not be delivered/)
  openGate(server, 'gated')
  t.equal((await waiting).text, 'patient')
})

t.test('a slow but steady upload is served', async (t) => {
  const server = await start(t, 'client_idle_timeout=2')
  const { socket, closed } = await openSocket(t, server.inference)
  socket.write(postHead('/predictions/size', 30, 'connection: close'))
  for (let sent = 0; sent < 30; sent++) await delay(100, socket.write('x'))
  t.match((await closed).text, /^HTTP\/1.1 200 .*\r\n30$/s)
})

t.test('headers over the limit get 431', async (t) => {
  const server = await start(t)
  const { body } = await call(`${server.inference}/ping`, { headers: { big: 'x'.repeat(17_000) } })
  t.match(body, { code: 431, message: /over 16384 bytes/ })
})

t.test('uploads under way are bounded in bytes, and one that ends frees its share', async (t) => {
  const server = await start(t, 'job_queue_bytes=1000000')
  const body = Buffer.alloc(900_000)
  t.equal((await server.predict('size', Buffer.alloc(2e6))).body, 2e6, 'one alone always fits')
  const hog = await openSocket(t, server.inference)
  hog.socket.write(postHead('/predictions/size', 1e6))
  hog.socket.write(body)
  const refusal = await until(async () => {
    const answer = await server.predict('size', body)
    if (hog.seen.text !== '') return hog.seen.text
    return (
      answer.status === 503 && `retry-after: ${answer.headers.get('retry-after')} ${answer.text}`
    )
  })
  t.match(refusal, /retry-after: 1.*job_queue_bytes/s)
  t.equal((await server.predict('size', 'small')).body, 5)
  hog.socket.destroy()
  await until(async () => (await server.predict('size', body)).status === 200)
})
