import t from 'tap'
import { serve } from '../support/cli.js'
import { closeGate, gatedHandler, openGate, untilQueued } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { openSocket, postHead } from '../support/sockets.js'

const files = {
  ...modelFolder('gated', { handler: gatedHandler }),
  ...modelFolder('broken', {
    handler: `async function* chunks() { yield 'half'; throw new Error('snapped') }
      export default { handle: () => [chunks()] }`,
  }),
}

const server = await serve(t, ['gated', 'broken'], { files })

async function pipeline(t, ...calls) {
  closeGate(server, 'gated')
  server.logs.length = 0
  const line = await openSocket(t, server.inference)
  const requests = calls.map(
    ([model, body]) => postHead(`/predictions/${model}`, body.length) + body,
  )
  line.socket.write(requests.join(''))
  await server.logged(/^started/)
  return line
}
const threeCalls = ['one', 'two', 'three'].map((word) => ['gated', word])

t.test('when the client leaves, none of its waiting requests starts', async (t) => {
  const { socket } = await pipeline(t, ...threeCalls)
  await untilQueued(server, 'gated', 2)
  socket.resetAndDestroy()
  await untilQueued(server, 'gated', 0)
  openGate(server, 'gated')
  await server.predict('gated', 'last')
  await server.logged(/^started last/)
  t.notMatch(JSON.stringify(server.logs), /started t/)
})

t.test('a stream that fails behind another response breaks the connection after it', async (t) => {
  const { closed } = await pipeline(t, ['gated', 'one'], ['broken', ''])
  await server.logged(({ error }) => /snapped/.test(error))
  openGate(server, 'gated')
  t.match((await closed).text, /one.*half\r\n$/s)
})

// Last, since it stops the server.
t.test('a shutdown answers every request on a connection before it closes it', async (t) => {
  const { closed } = await pipeline(t, ...threeCalls)
  await untilQueued(server, 'gated', 2)
  const ended = server.stop()
  await server.logged(/^Stopping/)
  openGate(server, 'gated')
  t.strictSame((await closed).text.match(/one|two|three/g), ['one', 'two', 'three'])
  t.match(await ended, { code: 0 })
})
