// Rollbacks, and rollouts between handlers, which may have effects, and of requests that are lists.

import { readFileSync } from 'node:fs'
import t from 'tap'
import { effects, lenient, serveLive } from '../control/deploy/rollout-support.js'
import { barePython } from '../runtime/python/support.js'
import { call, serve } from '../support/cli.js'
import { openApi } from '../support/control.js'

const models = ['kept=one.onnx', 'listed=one.onnx', 'own=live', 'steady=live', 'python=py-live']
const { server, rollOut } = await serveLive(t, models, '--set', `python=${barePython(t)}`)

const text = { headers: { 'content-type': 'text/plain' } }

/** Sends numbered texts. `runs()` gives how often a handler has had each. */
function numbered(name, prefix) {
  const sent = []
  return {
    send: () => server.predict(name, sent[sent.push(`${prefix} ${sent.length}`) - 1], text),
    runs() {
      const lines = readFileSync(effects, 'utf8').split('\n')
      return new Set(sent.map((it) => lines.filter((line) => line === `"${it}"`).length))
    },
  }
}

t.test(
  'a broken, a slow and a hung version are rolled back with no error for a client',
  async (t) => {
    const tensor = { name: 'x', shape: [1, 4], datatype: 'FP32', data: [1, 2, 3, 4] }
    const body = { inputs: [tensor], parameters: { binary_data_output: true } }
    const inBinary = () =>
      call(`${server.inference}/v2/models/kept/infer`, { method: 'POST', body })
    const cases = [
      ['nan.onnx', { ...lenient, shadow: false }, /^Canary 25%: It failed .* holds NaN/, inBinary],
      ['broken', lenient, /^Canary 25%: It failed .* no such column/],
      ['slow', { requests: 5, canary: [30], maxP90Ms: 200 }, /^Canary 30%: .* took over/],
      ['slow', { requests: 5, canary: [100] }, /^Canary 100%: .* took over/],
      ['hung', { canary: [50], maxSeconds: 1, maxP90Ms: 200 }, /^Canary 50%: 4 of its 4 /],
    ]
    for (const [source, rollout, error, send] of cases) {
      const { report, seen } = await rollOut('kept', source, rollout, send)
      t.match(report, { status: 'failed', error }, source)
      t.strictSame(seen, source === 'slow' ? ['200 1.0', '200 2.0'] : ['200 1.0'])
      t.equal((await server.manage('GET', '/models/kept/all')).body.length, 1)
    }
  },
)

t.test("between handlers of the user's, each request runs once", async (t) => {
  const cases = [
    ['broken', lenient, /It failed .* live version 0 of .* no such column/, '503 2.0'],
    ['fussy', lenient, /It failed .* bad input/, '400 2.0'],
    ['slow', { requests: 5, canary: [100] }, /took over/, '200 2.0'],
  ]
  for (const [source, rollout, error, response] of cases) {
    const { send, runs } = numbered('own', source)
    const { report, seen } = await rollOut('own', source, rollout, send)
    t.match(report, { status: 'failed', error }, source)
    t.strictSame([seen, runs()], [['200 1.0', response], new Set([1])])
  }
  const { send, runs } = numbered('own', 'good')
  const { report, steps, summary } = await rollOut('own', 'good', lenient, send)
  t.strictSame(
    [report.status, steps, runs()],
    ['deployed', ['canary 25 0', 'canary 100 0'], new Set([1])],
  )
  t.match(summary, 'no shadow, since its handler may have effects')
})

t.test(
  "clients' own errors do not count against a handler that cannot be asked twice",
  async (t) => {
    let sent = 0
    const send = () => server.predict('steady', ++sent % 3 === 0 ? 'bad' : 'x', text)
    t.equal((await rollOut('steady', 'good', lenient, send)).report.status, 'deployed')
  },
)

t.test('so it does between Python handlers, whose config keeps its types', async (t) => {
  for (const [source, outcome] of [
    ['py-nan', { status: 'failed', error: /holds NaN/ }],
    ['py-broken', { status: 'failed', error: /KeyError/ }],
    ['py-good', { status: 'deployed' }],
  ]) {
    const { send, runs } = numbered('python', source)
    const { report } = await rollOut('python', source, lenient, send, { config: { batchSize: 2 } })
    t.match(report, outcome, source)
    t.strictSame(runs(), new Set([1]))
  }
  t.equal(
    (await server.predict('python', 'x', text)).text,
    "{'a': 1.0, 2: False, 'c': 'no', 'd': 9007199254740993, 'e': None, 'f': -inf}",
  )
})

t.test("a list's response is all of one version, when the candidate fails on it", async (t) => {
  const responses = new Set()
  const send = async () => {
    const response = await call(`${server.inference}/invocations?model_name=listed`, {
      method: 'POST',
      body: '[1,1,1,1]\n[2,2,2,2]\n',
      headers: { 'content-type': 'application/jsonlines' },
    })
    responses.add(
      `${response.headers.get('x-model-version')} ${response.text.match(/\d|NaN/g).join('')}`,
    )
    return response
  }
  const statuses = []
  for (const source of ['broken', 'nan.onnx', 'two.onnx'])
    statuses.push((await rollOut('listed', source, { ...lenient, shadow: 0 }, send)).report.status)
  t.strictSame(statuses, ['failed', 'failed', 'deployed'])
  t.strictSame([...responses].sort(), ['1.0 33335555', '2.0 44447777'])
})

t.test('what has gone live is the default after a crash', async (t) => {
  await server.stop('SIGKILL')
  const again = await serve(t, [...openApi, '--models', ...models], { cwd: server.cwd })
  t.strictSame((await again.predict('own', 'x', text)).body, [2])
})
