import { createHash } from 'node:crypto'
import t from 'tap'
import { serve, set } from '../support/cli.js'
import { answering, deploy, keepCalling, stageOf, submit, untilOver } from '../support/deploying.js'
import { modelFolder, projectRoot } from '../support/files.js'
import { quantizerPython, referenceEnvironment } from './support/python.js'
import { startS3 } from './support/s3.js'

const s3 = await startS3(t)
const source = 'hf://Xenova/all-MiniLM-L6-v2'
const samples = [
  'A cat sat on the mat.',
  'Stocks fell sharply on Monday.',
  'How do I reset my password?',
  'Crème brûlée is a dessert.',
]
// With one core, each of the many starts loads MiniLM once.
const open = ['--disable-token-auth', '--enable-model-api', ...set('cpu_budget=1')]
const args = [...open, ...set(`python=${await quantizerPython()}`)]
const env = { ...s3.env, ...referenceEnvironment }
const text = { headers: { 'content-type': 'text/plain' } }
const brief = { samples, stress: false, profile: false, rollout: { maxSeconds: 0 } }
const cosine = (one, other) => one.reduce((sum, it, at) => sum + it * other[at], 0)
const embed = async (server, model) => (await server.predict(model, samples[0], text)).body

t.test(
  'MiniLM is quantized, stored in S3 and rolled out under load, with no failed request',
  async (t) => {
    const server = await serve(t, [`minilm=${source}`, ...args], { env })
    const spec = {
      name: 'minilm',
      source,
      samples,
      quantize: 'int8',
      store: 's3://models/live',
      profile: { concurrency: [1, 4], requests: 40, latencyBudgetMs: 5000 },
      rollout: { canary: [25, 100], requests: 20, maxLatencyRatio: 10 },
    }
    const stop = keepCalling(() => server.predict('minilm', samples[1], text), 2, 100)
    const { code, stderr, report, stage } = await deploy(server, spec)
    t.strictSame(Object.keys(await stop()).sort(), ['200 1.0', '200 2.0'])
    t.equal(code, 0)
    t.comment(stderr)
    t.match(report, { status: 'deployed', architecture: 'BertModel', commit: /^[\da-f]{40}$/ })
    t.equal(Math.round(report.parameters / 1e5), 226)
    t.ok(stage('quantize').result.bytesAfter < stage('quantize').result.bytesBefore / 3)
    t.equal(stage('rollout').result.steps.length, 3)
    t.ok(cosine(await embed(server, 'minilm'), await embed(server, 'minilm/1.0')) > 0.98)

    const Key = report.archive.url.replace('s3://models/', '')
    const { Body, ETag } = await s3.client.getObject({ Bucket: 'models', Key })
    t.match(ETag, /-3"$/, 'it went in parts')
    t.equal(
      createHash('sha256')
        .update(await Body.transformToByteArray())
        .digest('hex'),
      report.archive.sha256,
    )
    t.strictSame(await s3.keys('live/'), [Key, `${Key}.json`, `${Key}.sha256`])

    const other = await serve(t, [...open, '--set', 'python=no-such-python'], { env })
    const again = await deploy(other, { ...spec, ...brief })
    t.hasStrict(
      again.stage('quantize'),
      { state: 'succeeded', result: { reused: true } },
      'another server does none of it again',
    )
    const strict = await deploy(other, {
      ...spec,
      ...brief,
      quantize: { mode: 'int8', tolerance: 0.001 },
    })
    t.match(strict.report.error, /over the tolerance/)
  },
)

t.test('int4 reaches linear layers, and is not done twice', async (t) => {
  const server = await serve(t, args, { env })
  const folder = `${projectRoot}/model-store/digits`
  const spec = { ...brief, name: 'digits', samples: `${folder}/sample.png`, quantize: 'int4' }
  const { report, stage } = await deploy(server, { ...spec, source: folder })
  t.ok(stage('quantize').result.bytesAfter < stage('quantize').result.bytesBefore / 3)
  const again = await deploy(server, { ...spec, source: report.archive.url })
  t.match(again.report.error, /is quantized already/)
})

t.test('killing the server in each stage loses nothing', async (t) => {
  const files = modelFolder('judge', { handler: answering('[1]') })
  const start = (cwd) => serve(t, [`minilm=${source}`, 'judge', ...args], { env, cwd, files })
  let server = await start()
  const spec = {
    name: 'minilm',
    source,
    samples,
    quantize: 'int4',
    store: 's3://models/killed',
    profile: { concurrency: [2], requests: 20, batchSizes: [4], workers: [1] },
    score: { data: Array(200).fill(samples[0]), scorer: 'judge' },
    rollout: { maxSeconds: 1 },
  }
  const { id, stages } = (await submit(server, spec)).body
  for (const { name } of stages) {
    await server.logged(new RegExp(`${name} started`))
    await server.stop('SIGKILL')
    server = await start(server.cwd)
    t.equal((await server.predict('minilm', 'x', text)).status, 200, `after ${name}`)
  }
  const report = await untilOver(server, id)
  t.equal(report.status, 'deployed', report.error)
  t.comment(stageOf(report, 'quantize').summary)
  t.strictSame(
    report.stages.map(({ state, attempts }) => `${state} ${attempts}`),
    Array(8).fill('succeeded 2'),
  )
  t.ok(report.stages.every(({ result }) => result !== undefined))
  t.equal((await s3.keys('killed/')).length, 3)
  await server.stop('SIGKILL')
  t.equal((await (await start(server.cwd)).describe('minilm')).modelVersion, '2.0')
})

t.test('a hub model with no ONNX weights is built, and halved', async (t) => {
  const server = await serve(t, [`exported=${source}`, ...args], { env })
  const built = 'hf://sentence-transformers/all-MiniLM-L6-v2'
  const { report } = await deploy(server, {
    name: 'minilm',
    source: built,
    ...brief,
    quantize: 'fp16',
  })
  t.equal(report.status, 'deployed', report.error)
  t.ok(cosine(await embed(server, 'minilm'), await embed(server, 'exported')) > 0.9999)
})
