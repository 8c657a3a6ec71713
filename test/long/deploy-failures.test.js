// Deployments that fail, are interrupted or are repeated, in each stage.
import { readFileSync, writeFileSync } from 'node:fs'
import t from 'tap'
import { serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { answering, deploy, stageOf, submit, untilOver } from '../support/deploying.js'
import { modelFolder, writeFiles } from '../support/files.js'
import { affine, division, fatalDivision } from '../support/graphs.js'
import { respondWith, thenServe, webHost } from '../support/web-host.js'

const row = { inputs: { x: [[1, 2, 3, 4]] } }
const quick = { name: 'm', source: 'affine.onnx', samples: [row], profile: false }
const files = { 'affine.onnx': affine() }

t.test(
  'stored work is used again, a damaged archive is rejected, and `all` leaves it alone',
  async (t) => {
    const server = await serve(t, ['--model-store', 'store', ...openApi.slice(2)], {
      files: { ...files, 'store/.keep': '' },
    })
    const spec = { ...quick, store: 'store', rollout: { maxSeconds: 0, tearDownPreviousAfter: 0 } }
    const [one, two] = [await deploy(server, spec), await deploy(server, spec)]
    t.strictSame([one.report.version, two.report.version], ['1.0', '2.0'])
    t.hasStrict(two.stage('store').result, { reused: true, sha256: one.report.archive.sha256 })
    await server.logged(/^Unregistered/)
    const listed = (await server.manage('GET', '/deployments')).body.deployments
    t.strictSame(
      listed.map(({ status }) => status),
      ['deployed', 'torndown'],
    )
    await server.stop()
    const again = await serve(
      t,
      ['--model-store', 'store', '--models', 'all', ...openApi.slice(2)],
      { cwd: server.cwd },
    )
    t.match((await again.manage('GET', '/models/m/all')).body, {
      length: 1,
      0: { modelVersion: '2.0' },
    })

    const { url } = one.report.archive
    writeFileSync(url, readFileSync(url).reverse())
    t.match((await deploy(again, spec)).report, { status: 'failed', error: /checksum differs/ })
    writeFiles(again.cwd, { 'affine.onnx': affine({ scale: 3 }) })
    t.hasStrict((await deploy(again, spec)).stage('store').result, { reused: false })
  },
)

t.test('each failed stage rolls back, and the live version goes on', async (t) => {
  const models = {
    ...files,
    'junk.onnx': 'not a model',
    'nan.onnx': affine({ scale: Number.NaN }),
    'endless.onnx': affine({ scale: Number.POSITIVE_INFINITY }),
    ...modelFolder('throwing', { handler: answering("new Error('always')") }),
    ...modelFolder('mute', { handler: answering('null') }),
    ...modelFolder('drifting', {
      handler: `let calls = 0\n${answering('[1, ++calls > 10 ? NaN : 1]')}`,
    }),
    'division.onnx': division(),
    'fatal.json': fatalDivision,
    ...modelFolder('wontload', {
      handler: "export default { initialize() { throw new Error('no licence') }, handle() {} }",
    }),
    ...modelFolder('tiring', {
      handler: `let calls = 0\n${answering("++calls > 10 ? new Error('worn out') : 'ok'")}`,
    }),
    ...modelFolder('slow', { handler: answering('delay(20, 1)') }),
  }
  const server = await serve(
    t,
    [...openApi, '--models', 'm=affine.onnx', '--set', 'python=no-such-python'],
    { files: models },
  )
  const cases = [
    [{ source: 'absent.onnx' }, 'fetch', /Model not found at: absent.onnx/],
    [{ source: 'junk.onnx' }, 'fetch', /not a valid ONNX model/],
    [{ score: { data: [row] } }, 'fetch', /score.data\[0\] has no label/],
    [{ score: { data: [{ input: row, label: null }] } }, 'fetch', /has no label/],
    [{ quantize: 'int4' }, 'quantize', /Cannot run the Python interpreter no-such-python/],
    [{ quantize: 'int8' }, 'quantize', /no float32 weights that int8 applies to/],
    [{ store: 'affine.onnx/below' }, 'store', /Cannot write/],
    [{ source: 'wontload' }, 'load', /no licence/],
    [{ samples: [{ inputs: { z: [1] } }] }, 'load', /failed on samples\[0\]/],
    [{ source: 'division.onnx', samples: 'fatal.json' }, 'load', /failed on fatal.json/],
    [{ source: 'nan.onnx' }, 'load', /failed on samples\[0\]. The response holds NaN/],
    [{ source: 'endless.onnx' }, 'load', /The response holds Infinity/],
    [{ source: 'mute' }, 'load', /Every response to a sample is empty/],
    [{ samples: [{ input: row, label: 0 }] }, 'load', /No response matches its sample's label/],
    [{ source: 'drifting' }, 'stress', /90 of 100 requests failed.*holds NaN/],
    [{ score: { data: [{ input: row, label: 0 }] } }, 'score', /None of its 1 responses matches/],
    [
      { source: 'throwing', samples: undefined, rollout: { maxSeconds: 0 } },
      'rollout',
      /no usable response \(no live request came.*Add "samples/,
    ],
    [{ source: 'tiring' }, 'stress', /90 of 100 requests failed.*worn out/],
    [{ source: 'slow', stress: { requests: 5, maxP99Ms: 10 } }, 'stress', /over maxP99Ms/],
    [
      {
        score: {
          data: [
            { input: row, label: 3 },
            { input: row, label: 0 },
          ],
          min: 0.4,
        },
      },
      'score',
      /scored 0.5 with a standard error of 0.5/,
    ],
    [{ rollout: { maxSeconds: 0, requireTraffic: true } }, 'rollout', /got 0 of 50 requests/],
  ]
  for (const [change, name, error] of cases) {
    const report = await untilOver(server, (await submit(server, { ...quick, ...change })).body.id)
    t.match(report, { status: 'failed', version: '2.0', error }, name)
    t.equal(stageOf(report, name).state, 'failed')
    t.equal((await server.manage('GET', '/models/m/all')).body.length, 1)
    t.equal((await server.predict('m', row)).status, 200)
  }
  t.notMatch(await server.scrape(), 'model_version="2.0"')
  const untried = await submit(server, { ...quick, name: 'first', samples: undefined })
  t.match(await untilOver(server, untried.body.id), {
    status: 'failed',
    error: /no usable response/,
  })
  t.match(await deploy(server, { ...quick, source: 'junk.onnx' }), {
    code: 1,
    stderr: /error: Version 2.0 is rolled back/,
  })
})

t.test(
  "a transient error is tried again, and neither a signed URL nor a handler's setting is shown",
  async (t) => {
    const host = await webHost(t, {
      '/m.onnx': thenServe(Array(6).fill(respondWith(503, { 'retry-after': '0' })), affine()),
    })
    const server = await serve(t, openApi)
    const spec = {
      ...quick,
      source: `${host.url}/m.onnx?sig=SECRET`,
      config: { batchSize: 4, database: { password: 'SECRET' } },
    }
    const running = await submit(server, spec)
    const { report, stage, stderr } = await deploy(server, spec)
    t.strictSame(report.spec.config, { batchSize: 4, database: '(hidden)' })
    t.hasStrict(stage('fetch'), { state: 'succeeded', attempts: 2 })
    t.notMatch(JSON.stringify([running.body, report, stderr, server.logs]), 'SECRET')
  },
)

t.test('a stop or a crash in a stage is resumed, but not for ever', async (t) => {
  const slow = modelFolder('slow', { handler: answering('delay(10, 1)') })
  const start = (cwd) => serve(t, openApi, cwd ? { cwd } : { files: slow })
  let server = await start()
  const spec = { ...quick, source: 'slow', stress: { requests: 50 } }
  const { id } = (await submit(server, spec)).body
  for (const signal of ['SIGKILL', 'SIGTERM', 'SIGTERM', 'SIGTERM']) {
    await server.logged(/stress started/)
    t.hasStrict(await server.stop(signal), signal === 'SIGTERM' ? { code: 0 } : { signal })
    server = await start(server.cwd)
  }
  const report = await untilOver(server, id)
  t.strictSame(
    [report.status, stageOf(report, 'fetch').attempts, stageOf(report, 'stress').attempts],
    ['deployed', 1, 5],
  )

  const second = (await submit(server, spec)).body.id
  for (let crashes = 0; crashes < 3; crashes++) {
    await server.logged(new RegExp(`${second}: stress started`))
    await server.stop('SIGKILL')
    server = await start(server.cwd)
  }
  t.match(await untilOver(server, second), { status: 'failed', error: /died 3 times/ })
})
