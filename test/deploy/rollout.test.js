import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { barePython } from '../runtime/python/support.js'
import { call, serve } from '../support/cli.js'
import { metricValue, openApi } from '../support/control.js'
import {
  answerBy,
  answering,
  keepCalling,
  sendFeedback,
  stageOf,
  submit,
  untilOver,
} from '../support/deploying.js'
import { modelFolder, tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'

const effects = join(tempFolder(t), 'effects')
const refusing = "Object.assign(new Error('bad input'), { statusCode: 400 })"
const handlers = {
  live: `body === 'bad' ? ${refusing} : [1]`,
  good: `body === 'bad' ? ${refusing} : [2]`,
  broken: "new Error('no such column')",
  fussy: refusing,
  slow: 'delay(300, [2])',
  hung: 'new Promise(() => {})',
}
/** Each writes down the requests that it gets. */
const noting = (expression) => `
  import { appendFileSync } from 'node:fs'
  ${answering(`(appendFileSync(${JSON.stringify(effects)}, JSON.stringify(body) + '\\n'), ${expression})`)}`
const files = Object.assign(
  {
    'one.onnx': affine(),
    'two.onnx': affine({ scale: 3 }),
    'nan.onnx': affine({ scale: Number.NaN }),
  },
  ...Object.entries(handlers).map(([name, it]) =>
    modelFolder(name, { handler: noting(it), yaml: 'maxBatchDelay: 0' }),
  ),
)
const pythonModel = (name, result) =>
  modelFolder(name, {
    yaml: 'maxBatchDelay: 0\nminWorkers: 1\nown: {a: 1.0, 2: no, c: "no", d: 9007199254740993, e: , f: -.inf}',
    python: `
      def handle(data, context):
          if data is None: return None
          with open(${JSON.stringify(effects)}, 'a') as file:
              file.writelines('"%s"\\n' % row['body'] for row in data)
          return [${result} for row in data]`,
  })
Object.assign(
  files,
  pythonModel('py-live', '[1]'),
  pythonModel('py-nan', '[float("nan")]'),
  pythonModel('py-broken', 'row["missing"]'),
  pythonModel('py-good', 'repr(context.model_yaml_config["own"])'),
)
const text = { headers: { 'content-type': 'text/plain' } }
const row = { inputs: { x: [[1, 2, 3, 4]] } }
/** On a busy machine, only a version that is slow on purpose should be too slow. */
const lenient = { requests: 10, canary: [25, 100], maxLatencyRatio: 1000, maxSeconds: 600 }

const models = [
  ...['graph', 'kept', 'listed', 'rated'].map((name) => `${name}=one.onnx`),
  ...['own', 'steady'].map((name) => `${name}=live`),
  'python=py-live',
]
const server = await serve(
  t,
  [...openApi, '--set', `python=${barePython(t)}`, '--models', ...models],
  { files },
)

async function rollOut(name, source, rollout, send = () => server.predict(name, row), more = {}) {
  const stop = keepCalling(send)
  const { id } = (await submit(server, { name, source, rollout, ...more })).body
  const report = await untilOver(server, id)
  const { result, summary } = stageOf(report, 'rollout')
  const counts = await stop()
  const steps = result.steps.map(({ kind, percent, faults }) => `${kind} ${percent} ${faults}`)
  return { report, steps, summary, counts, seen: Object.keys(counts).sort() }
}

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

t.test("a graph goes through shadow and canary to default, despite callers' errors", async (t) => {
  let sent = 0
  const send = () => server.predict('graph', ++sent % 3 === 0 ? { inputs: { z: [1] } } : row)
  const rollout = { ...lenient, canary: undefined }
  const { report, steps, counts, seen } = await rollOut('graph', 'two.onnx', rollout, send)
  t.equal(report.status, 'deployed')
  t.strictSame(steps, ['shadow 100 0', 'canary 5 0', 'canary 25 0', 'canary 100 0'])
  t.strictSame(
    seen.filter((it) => !it.startsWith('400')),
    ['200 1.0', '200 2.0'],
  )
  const labels = { model_name: 'graph', model_version: '2.0', outcome: 'ok' }
  const counted = metricValue(await server.scrape(), 'ortserve_requests_total', labels)
  t.equal(counted, counts['200 2.0'], 'copies are not counted')
})

t.test(
  'a broken, a slow and a hung version are rolled back with no error for a caller',
  async (t) => {
    const tensor = { name: 'x', shape: [1, 4], datatype: 'FP32', data: [1, 2, 3, 4] }
    const body = { inputs: [tensor], parameters: { binary_data_output: true } }
    const inBinary = () =>
      call(`${server.inference}/v2/models/kept/infer`, { method: 'POST', body })
    const cases = [
      ['nan.onnx', lenient, /^Shadow 100%: It failed .* holds NaN/],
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
  for (const [source, rollout, error, answer] of cases) {
    const { send, runs } = numbered('own', source)
    const { report, seen } = await rollOut('own', source, rollout, send)
    t.match(report, { status: 'failed', error }, source)
    t.strictSame([seen, runs()], [['200 1.0', answer], new Set([1])])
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
  "callers' own errors do not count against a handler that cannot be asked twice",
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

t.test("a list's answer is all of one version, when the candidate fails on it", async (t) => {
  const answers = new Set()
  const send = async () => {
    const answer = await call(`${server.inference}/invocations?model_name=listed`, {
      method: 'POST',
      body: '[1,1,1,1]\n[2,2,2,2]\n',
      headers: { 'content-type': 'application/jsonlines' },
    })
    answers.add(`${answer.headers.get('x-model-version')} ${answer.text.match(/\d|NaN/g).join('')}`)
    return answer
  }
  const statuses = []
  for (const source of ['broken', 'nan.onnx', 'two.onnx'])
    statuses.push((await rollOut('listed', source, { ...lenient, shadow: 0 }, send)).report.status)
  t.strictSame(statuses, ['failed', 'failed', 'deployed'])
  t.strictSame([...answers].sort(), ['1.0 33335555', '2.0 44447777'])
})

t.test('a version can stop at a share, to be rated', async (t) => {
  const traffic = { stickyHeader: 'x-user', retire: true }
  const rollout = { ...lenient, canary: [15, 25, 100], percent: '20%' }
  const { report, steps } = await rollOut('rated', 'two.onnx', rollout, undefined, { traffic })
  t.strictSame(steps, ['shadow 100 0', 'canary 15 0', 'canary 20 0'])
  t.hasStrict(report, { status: 'deployed', traffic: { percent: 20, battles: 0 } })
  t.hasStrict((await server.manage('GET', '/models/rated/traffic')).body, {
    weights: { '1.0': 80, '2.0': 20 },
    stickyHeader: 'x-user',
    retire: { confidence: 0.95 },
  })
  const by = (version) => answerBy(server, 'rated', version, row)
  for (let battle = 0; battle < 12; battle++)
    await sendFeedback(server, 'rated', await by('1.0'), await by('2.0'))
  t.hasStrict(await untilOver(server, report.id), {
    status: 'inactive',
    traffic: { battles: 12, wins: 0 },
  })
})

t.test('what has gone live is the default after a crash', async (t) => {
  await server.stop('SIGKILL')
  const again = await serve(t, [...openApi, '--models', ...models], { cwd: server.cwd })
  t.strictSame((await again.predict('own', 'x', text)).body, [2])
})
