import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { openSync } from 'node:fs'
import { Agent, createServer, request } from 'node:http'
import { join } from 'node:path'
import t from 'tap'
import { anyPorts, call, cliPath, serve } from '../support/cli.js'
import {
  gatedHandler,
  openApi,
  openGate,
  slowLoadingHandler,
  until,
  untilQueued,
} from '../support/control.js'
import { modelFolder, tempFolder } from '../support/files.js'
import { openSocket, postHead } from '../support/sockets.js'

const files = modelFolder('gated', { handler: gatedHandler })
const ping = (server) => call(`${server.inference}/ping`)
const untilUnready = (server) => until(async () => (await ping(server)).status === 500)

t.test(
  'on SIGTERM it turns unready, rejects new work, and finishes what it accepted',
  async (t) => {
    const server = await serve(t, ['gated'], { files })
    const bodies = [...'0123456789']
    const accepted = bodies.map((body) => server.predict('gated', body))
    const upload = await openSocket(t, server.inference)
    upload.socket.write(`${postHead('/predictions/gated', 4, 'expect: 100-continue')}ha`)
    await untilQueued(server, 'gated', 9)
    await until(() => upload.seen.text.includes('100 Continue'))

    const ended = server.stop()
    await untilUnready(server)
    t.equal((await ping(server)).body.detail, 'The server is stopping.')
    const late = await server.predict('gated', 'late')
    t.strictSame(
      [late.status, late.headers.get('retry-after'), late.headers.get('connection')],
      [503, '1', 'close'],
    )
    t.match(await server.scrape(), /ortserve_requests_pending\S+ 10/)

    openGate(server, 'gated')
    t.strictSame(
      (await Promise.all(accepted)).map(({ text }) => text),
      bodies,
    )
    upload.socket.write('lf')
    t.match(
      (await upload.closed).text,
      /200 OK.*half$/s,
      'an upload that had begun counts as accepted',
    )
    t.match(await ended, { code: 0, stderr: /^$/ })
  },
)

t.test('during shutdown_delay it is unready, and still serves', async (t) => {
  const server = await serve(t, ['gated', '--set', 'shutdown_delay=600'], { files })
  openGate(server, 'gated')
  server.stop()
  await untilUnready(server)
  const response = await server.predict('gated', 'served')
  t.strictSame([response.text, response.headers.get('connection')], ['served', 'close'])
})

t.test('clients that keep their connections busy see no reset', async (t) => {
  const server = await serve(t, ['gated', '--set', 'access_log=false'], { files })
  openGate(server, 'gated')
  const seen = new Set()
  let responses = 0
  const send = (agent) =>
    new Promise((resolve) => {
      request(`${server.inference}/predictions/gated`, { method: 'POST', agent }, (response) =>
        response.resume().on('end', () => resolve(response.statusCode)),
      )
        .on('error', ({ code }) => resolve(code))
        .end('x')
    })
  const clients = Array.from({ length: 16 }, async () => {
    const agent = new Agent({ keepAlive: true })
    for (let outcome; outcome !== 'ECONNREFUSED'; responses++) {
      outcome = await send(agent)
      seen.add(outcome)
    }
  })
  await until(() => responses > 200)
  t.match(await server.stop(), { code: 0 })
  await Promise.all(clients)
  seen.delete(503)
  t.strictSame([...seen], [200, 'ECONNREFUSED'])
})

t.test('a management call that waits for a load or a download gets 503', async (t) => {
  const host = createServer((_, response) => response.write('PK')).listen(0, '127.0.0.1')
  t.teardown(() => host.close().closeAllConnections())
  await once(host, 'listening')
  const server = await serve(t, openApi, {
    files: modelFolder('slow', { handler: slowLoadingHandler }),
  })
  const calls = [`http://127.0.0.1:${host.address().port}/a.mar`, 'slow'].map((url) =>
    server.manage('POST', `/models?url=${url}&initial_workers=1`),
  )
  await once(host, 'request')
  await until(async () => (await server.manage('GET', '/models/slow')).status === 200)
  t.match(await server.stop(), { code: 0, stderr: /^$/ })
  for (const { body } of await Promise.all(calls))
    t.match(body, { code: 503, message: 'The server is stopping.' })
})

t.test('a log on a full disk stops neither the serving nor the exit', async (t) => {
  const cwd = tempFolder(t, files)
  const socketPath = join(cwd, 'api.sock')
  const args = [
    cliPath,
    'serve',
    'gated',
    ...anyPorts,
    '--set',
    `inference_address=unix:${socketPath}`,
  ]
  const child = spawn(process.execPath, args, {
    cwd,
    stdio: ['ignore', openSync('/dev/full', 'w'), 'ignore'],
  })
  t.teardown(() => child.kill('SIGKILL'))
  const isHealthy = () =>
    new Promise((resolve) => {
      request({ socketPath, path: '/ping', agent: false }, (it) =>
        resolve(it.resume().statusCode === 200),
      )
        .on('error', () => resolve(false))
        .end()
    })
  await until(isHealthy)
  child.kill()
  t.strictSame(await once(child, 'exit'), [0, null])
})
