import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import t from 'tap'
import { call, runCli, serve } from '../../support/cli.js'
import { metricValue, until } from '../../support/control.js'
import { tempFolder } from '../../support/files.js'
import {
  asJob,
  handlerTools,
  notes,
  release,
  untilNoted,
  withKey,
} from '../../support/workflows.js'

const steps = [1, 2, 3, 4, 5]
/** Seven nodes in a row, a queue of one, and huge delays and timeouts: a real deployment's shape. */
const cwd = tempFolder(t, {
  'config.properties':
    'model_store=models\nworkflow_store=flows\ndefault_response_timeout=10000000\njob_queue_size=1\nload_models=\n',
  'spec.yaml': `models:
  min-workers: 1
  max-workers: 2
  max-batch-delay: 10000000
  retry-attempts: 1
  timeout-ms: 3000000
${steps.map((n) => `  m${n}:\n    url: step-${n}.mar`).join('\n')}
dag:
  pre_processing: [m1]
${steps.map((n) => `  m${n}: [${n < 5 ? `m${n + 1}` : 'post_processing'}]`).join('\n')}`,
  'step.js': `${handlerTools} export default { async handle([{ body }], { modelName }) {
    const [word] = body.split(' ')
    note(word + ' ' + modelName)
    if (modelName === 'long__m3') await gate(word)
    return [body + ' ' + modelName.at(-1)]
  } }`,
  'ends.js': `${handlerTools}
    export const pre_processing = ({ body }) => (note(body + ' pre'), body)
    export const post_processing = ({ body }) => (note(body.split(' ')[0] + ' post'), body + ' done')`,
})
await Promise.all(
  steps.map((n) =>
    runCli(
      [
        'archive',
        '--model-name',
        `step-${n}`,
        '-v',
        '1.0',
        '--handler',
        'step.js',
        '--export-path',
        'models',
      ],
      { cwd },
    ),
  ),
)
await runCli(
  [
    'archive-workflow',
    '--workflow-name',
    'long',
    '--spec-file',
    'spec.yaml',
    '--handler',
    'ends.js',
    '--export-path',
    'flows',
  ],
  { cwd },
)
const server = await serve(t, ['--dt', '--enable-model-api'], { cwd })
await server.manage('POST', '/workflows?url=long.war')
const serverPort = Number(new URL(server.inference).port)

/** A balancer in front of the server. After `idleMs` of silence, `onIdle` deals with both sides. */
async function balancer(t, idleMs, onIdle) {
  const sockets = []
  const proxy = createServer((client) => {
    const upstream = connect(serverPort, '127.0.0.1')
    sockets.push(
      client.on('error', () => {}),
      upstream.on('error', () => {}),
    )
    client.pipe(upstream).pipe(client)
    upstream.setTimeout(idleMs).once('timeout', () => {
      upstream.unpipe(client)
      client.unpipe(upstream)
      client.resetAndDestroy()
      onIdle(upstream)
    })
  }).listen(0, '127.0.0.1')
  await once(proxy, 'listening')
  t.teardown(() => {
    for (const socket of sockets) socket.destroy()
    proxy.close()
  })
  return `http://127.0.0.1:${proxy.address().port}`
}

const cut = (upstream) => upstream.resetAndDestroy()
const forget = (upstream) => upstream.once('data', () => upstream.resetAndDestroy()).resume()
const nodesRunFor = (word) => notes(server).filter((line) => line.startsWith(`${word} `))
const undelivered = async () =>
  metricValue(await server.scrape(), 'ortserve_undelivered_answers_total', {
    workflow_name: 'long',
  })
const everyNodeOnce = (word) =>
  ['pre', ...steps.map((n) => `long__m${n}`), 'post'].map((node) => `${word} ${node}`)

t.test('a plain request that is cut off is dropped, and the server says so', async (t) => {
  const url = await balancer(t, 300, cut)
  await t.rejects(
    call(`${url}/wfpredict/long`, {
      method: 'POST',
      body: 'plain',
      headers: { 'x-request-id': 'p1' },
    }),
  )
  t.match(await server.logged(({ requestId, level }) => requestId === 'p1' && level === 'warn'), {
    msg: /response of workflow long could not be delivered: the connection closed after .*Idempotency-Key/,
  })
  t.equal(await undelivered(), 1)
  release(server, 'plain')
})

t.test('a response that is sent into a forgotten connection is noticed too', async (t) => {
  const url = await balancer(t, 1100, forget)
  await t.rejects(
    call(`${url}/wfpredict/long`, {
      method: 'POST',
      body: 'lost',
      headers: { 'x-request-id': 'p2' },
    }),
  )
  release(server, 'lost')
  t.match(await server.logged(({ requestId, level }) => requestId === 'p2' && level === 'warn'), {
    msg: /could not be delivered/,
  })
  t.equal(await undelivered(), 2)
})

t.test(
  'with a key and a retry, the client gets the response, and no node runs twice',
  async (t) => {
    for (const [word, onIdle] of [
      ['cut', cut],
      ['forgotten', forget],
    ]) {
      const url = await balancer(t, 200, onIdle)
      let resets = 0
      const response = await until(() =>
        call(`${url}/wfpredict/long`, { method: 'POST', body: word, ...withKey(word) }).catch(
          () => {
            if (++resets === 3) release(server, word)
          },
        ),
      )
      t.equal(response.text, `${word} 1 2 3 4 5 done`)
      t.strictSame(nodesRunFor(word), everyNodeOnce(word))
    }
  },
)

t.test('with respond-async and polling, likewise', async (t) => {
  const url = await balancer(t, 2000, cut)
  const { headers } = await call(`${url}/wfpredict/long`, {
    method: 'POST',
    body: 'polled',
    ...asJob,
  })
  const poll = () =>
    call(`${url + headers.get('location')}/result`, { headers: { prefer: 'wait=0.1' } })
  for (let i = 0; i < 3; i++) t.equal((await poll()).status, 202)
  release(server, 'polled')
  t.equal(
    await until(async () => ((it) => it.status === 200 && it.text)(await poll())),
    'polled 1 2 3 4 5 done',
  )
  t.strictSame(nodesRunFor('polled'), everyNodeOnce('polled'))
})

if (process.platform === 'linux') {
  t.test('the kernel will probe a waiting connection within 60 s', async (t) => {
    const socket = connect(serverPort, '127.0.0.1')
    t.teardown(() => socket.destroy())
    socket.write(
      'POST /wfpredict/long HTTP/1.1\r\nhost: x\r\ncontent-type: text/plain\r\ncontent-length: 5\r\n\r\nprobe',
    )
    await untilNoted(server, 'probe long__m3')
    const hex = (port) => `0100007F:${port.toString(16).toUpperCase().padStart(4, '0')}`
    const row = readFileSync('/proc/net/tcp', 'utf8')
      .split('\n')
      .find((line) => line.includes(`${hex(serverPort)} ${hex(socket.localPort)}`))
    const [timer, hundredths] = row
      .trim()
      .split(/\s+/)[5]
      .split(':')
      .map((field) => Number.parseInt(field, 16))
    t.equal(timer, 2, 'the keep-alive timer is set')
    t.ok(hundredths <= 6000)
  })
}
