import { createHash } from 'node:crypto'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { runCli, serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { answering, deploy, submit, untilOver } from '../../support/deploying.js'
import { modelFolder, writeFiles } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { webHost } from '../../support/web-host.js'

const row = { inputs: { x: [[1, 2, 3, 4]] } }
const quick = { name: 'm', source: 'affine.onnx', samples: [row], profile: false }
const files = { 'affine.onnx': affine() }

t.test(
  'a model goes from a file to live, with every figure on a record that survives a crash',
  async (t) => {
    const labelled = [0, 1, 2, 3].map((top) => ({
      input: { inputs: { x: [[0, 1, 2, 3].map((at) => Number(at === top))] } },
      label: Math.min(top, 2),
    }))
    const first = await serve(t, openApi, {
      files: { ...files, 'test.jsonl': labelled.map((it) => JSON.stringify(it)).join('\r\n') },
    })
    const { code, stderr, report, stage } = await deploy(
      first,
      `
name: m
version: 2.10
source: affine.onnx
samples:
  - inputs: {x: [[1, 2, 3, 4]]}
config: {jobQueueSize: 77}
profile: {concurrency: [1, 4], requests: 20, latencyBudgetMs: 60000, batchSizes: [2], workers: [1, 2], apply: true}
score: {data: test.jsonl, min: 0.2}
`,
    )
    t.equal(code, 0, stderr)
    t.match(stderr, /^stress +succeeded +[\d.]+ s +100 requests, 0 failed/m)
    t.hasStrict(report, {
      version: '2.10',
      status: 'deployed',
      parameters: 2,
      architecture: 'ONNX graph of Mul, Add',
      settings: { handler: 'tensor' },
      hardware: { executionProvider: 'cpu' },
    })
    t.match(stage('stress').result, {
      requests: 100,
      failed: 0,
      latencyMs: { p5: Number, p99: Number },
    })
    t.match(stage('profile').result, {
      levels: [{ concurrency: 1, requests: 20 }, { concurrency: 4 }],
      withinBudget: { budgetMs: 60000 },
      settings: { length: 3 },
    })
    t.hasStrict(stage('score').result, {
      examples: 4,
      mean: 0.75,
      standardError: 0.25,
      lowerBound: 0.25,
    })
    const { url, sha256 } = report.archive
    t.equal(createHash('sha256').update(readFileSync(url)).digest('hex'), sha256)
    t.match(readFileSync(`${url}.sha256`, 'utf8'), sha256)
    t.strictSame(readdirSync(join(first.cwd, '.ortserve/deployments')), [])

    await first.stop('SIGKILL')
    const server = await serve(t, openApi, { cwd: first.cwd })
    t.strictSame((await server.predict('m', row)).body, { outputs: { y: [[3, 5, 7, 9]] } })
    t.strictSame((await server.manage('GET', '/deployments')).body, { deployments: [report] })
    const { batchSize, workers } = stage('profile').result.best
    t.hasStrict(await server.describe('m'), {
      modelVersion: '2.10',
      batchSize,
      minWorkers: workers,
      jobQueueStatus: { remainingCapacity: 77 },
    })
  },
)

t.test('a served scorer judges the responses, of a handler that the spec brings', async (t) => {
  const server = await serve(t, [...openApi, '--models', 'length'], {
    files: {
      ...files,
      'shout.mjs': answering('body.toUpperCase()'),
      'texts.txt': '\ufeffab\r\n\r\nabcd\r\n',
      ...modelFolder('length', {
        handler: answering("({ capitals: body.replace(/[a-z]/g, '').length, other: 0 })"),
      }),
    },
  })
  const spec = {
    ...quick,
    handler: 'shout.mjs',
    samples: 'texts.txt',
    score: { data: 'texts.txt', scorer: 'length' },
  }
  t.match((await deploy(server, spec)).report.error, /under score.scoreKey/)
  const { stage } = await deploy(server, {
    ...spec,
    score: { ...spec.score, scoreKey: 'capitals' },
  })
  t.hasStrict(stage('score').result, { mean: 3, standardError: 1, judge: 'length' })
  await server.predict('m', 'a', { headers: { 'content-type': 'text/plain' } })
  const scrape = await server.scrape()
  for (const name of [
    'ortserve_requests_total',
    'ts_inference_requests_total',
    'ortserve_batch_size_count',
  ]) {
    const lines = scrape.split('\n').filter((line) => line.startsWith(`${name}{`))
    const total = lines.reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0)
    t.equal(total, 1, `${name} counts neither the checks nor their scoring`)
  }

  await t.test("a Triton folder's settings rank as they do when it is served", async (t) => {
    writeFiles(server.cwd, {
      'above/1/model.onnx': affine(),
      'above/model-config.yaml': 'batchSize: 3',
      'gpu/1/model.onnx': affine(),
      'gpu/config.pbtxt': 'instance_group { kind: KIND_GPU count: 2 }',
    })
    const deployed = async (name, config) =>
      untilOver(server, (await submit(server, { ...quick, name, source: name, config })).body.id)
    t.hasStrict(await deployed('above'), { status: 'deployed', settings: { batchSize: 3 } })
    t.hasStrict(await deployed('gpu', { executionProviders: ['cpu'], maxWorkers: 1 }), {
      status: 'deployed',
      settings: { minWorkers: 1, maxWorkers: 1 },
    })
  })
})

t.test('the same spec joins a deployment, another waits, and a cancel ends it', async (t) => {
  const host = await webHost(t, { '/m.onnx': () => {} })
  const server = await serve(t, openApi, { files })
  const spec = { ...quick, source: `${host.url}/m.onnx` }
  const [one, two] = await Promise.all([submit(server, spec), submit(server, spec)])
  t.strictSame([[one.status, two.status].sort(), two.body.id], [[200, 202], one.body.id])
  t.match(await submit(server, quick), { status: 409, text: /is being deployed/ })
  t.equal((await server.predict('m', row)).status, 404, 'a first version has no traffic either')
  const other = await submit(server, { ...quick, name: 'other' })
  t.hasStrict((await server.manage('DELETE', one.headers.get('location'))).body, {
    status: 'cancelled',
  })
  t.hasStrict(await untilOver(server, other.body.id), { status: 'deployed' })
  t.equal((await server.manage('GET', '/deployments/none')).status, 404)
})

t.test('a spec with a mistake is rejected at once, with its line and the fix', async (t) => {
  const server = await serve(
    t,
    [...openApi, '--models', 'm=affine.onnx', '--set', 'allowed_urls=https://.*'],
    { files },
  )
  const head = 'name: m\nsource: affine.onnx\n'
  const cases = [
    ['source: a.onnx', /deploy.yaml:1: name is missing/],
    [`${head}quantise: int8`, /deploy.yaml:3: quantise is not a known key: Did you mean quantize/],
    [`${head}quantize: int8`, /deploy.yaml:3: quantize needs samples/],
    [`${head}quantize: int3`, /quantize must be one of int8, int4, fp16, not "int3"/],
    [`${head}rollout:\n  canary: [5, 250]`, /deploy.yaml:4: rollout.canary must be a list/],
    [`${head}config: {batchSize: many}`, /config.batchSize must be a whole number/],
    [`${head}name: n`, /name is given twice/],
    [`${head}version: 1.0`, /Version 1.0 of m is already registered/],
    [`${head}store: /tmp`, /does not match any allowed URL/],
    [`${head}score: {data: [a], scorer: judge}`, /scorer judge is not served/],
  ]
  const path = `/deployments?file=deploy.yaml&base=${encodeURIComponent(server.cwd)}`
  for (const [body, error] of cases) {
    const { message, detail } = (await server.manage('POST', path, { body })).body
    t.match(`${message}: ${detail}`, error)
  }
  t.match(await deploy(server, cases[1][0]), { code: 1, stderr: cases[1][1] })
  t.notOk(existsSync(join(server.cwd, '.ortserve/ledger')), 'nothing is recorded')
  t.match((await deploy(server, head)).report.error, /does not match any allowed URL/)
  t.match(await runCli(['deploy', 'absent.yaml']), { code: 2, stderr: /Cannot read absent.yaml/ })
  const closed = await serve(t, ['affine.onnx'], { files })
  t.match(await deploy(closed, head), { code: 1, stderr: /--enable-model-api/ })
  await closed.stop()
  t.match(await deploy(closed, head), { code: 1, stderr: /Start a server/ })
})
