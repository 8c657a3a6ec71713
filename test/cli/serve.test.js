import { exec } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync, readFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { promisify } from 'node:util'
import t from 'tap'
import { anyPorts, call, oneWorker, runCli, serve } from '../support/cli.js'
import {
  gatedHandler,
  openGate,
  slowLoadingHandler,
  until,
  untilQueued,
} from '../support/control.js'
import { modelFolder, projectRoot, tempFolder } from '../support/files.js'
import { affine, heavy, identity } from '../support/graphs.js'

const oneRow = { inputs: [[1, 2, 3, 4]] }

async function runPrintedCalls(server, count) {
  const isCall = ({ msg }) => /^Try it: /.test(msg)
  await server.logged(() => server.logs.filter(isCall).length === count)
  const run = ({ msg }) => promisify(exec)(msg.replace('Try it: ', ''), { cwd: server.cwd })
  return (await Promise.all(server.logs.filter(isCall).map(run))).map(({ stdout }) =>
    JSON.parse(stdout),
  )
}

t.test('a bare source needs no config and no token, and the printed calls work', async (t) => {
  const files = {
    "it's $(odd).onnx": affine(),
    'wide.onnx': heavy(),
    'words.onnx': identity('string'),
  }
  const server = await serve(t, [...Object.keys(files), ...oneWorker], { files })
  const [odd, wide, words] = await runPrintedCalls(server, 3)
  t.strictSame(odd, { outputs: { y: [[3, 3, 3, 3]] } })
  t.strictSame(words, { outputs: { y: [['text', 'text', 'text']] } })
  t.equal(wide.outputs.y[0].length, 1024)
  const picture = readFileSync(join(projectRoot, 'model-store/digits/sample.png'))
  t.match(await server.predict('wide', picture), {
    status: 400,
    text: /--handler image_classifier/,
  })
  t.equal((await server.manage('POST', '/models?url=wide.onnx')).status, 405)
  t.strictSame(readdirSync(server.cwd).sort(), Object.keys(files).sort(), 'it writes nothing')
})

t.test('with tokens on, the printed call reads the key file', async (t) => {
  const server = await serve(t, ['--models', 'named=a.onnx'], { files: { 'a.onnx': affine() } })
  t.strictSame(await runPrintedCalls(server, 1), [{ outputs: { y: [[3, 3, 3, 3]] } }])
})

t.test(
  "the repository's config serves the shipped model and workflow, and says that it is open",
  async (t) => {
    const server = await serve(t, ['--set', `state_dir=${tempFolder(t)}`], { cwd: projectRoot })
    t.ok(await server.logged(/Tokens are off, on loopback only. The model API is on/))
    t.equal((await call(`${server.inference}/ping`)).status, 200)
    const sample = readFileSync(join(projectRoot, 'model-store/digits/sample.png'))
    t.ok((await server.predict('digits', sample)).body['3'] > 0.9)
    const [digit, number] = await runPrintedCalls(server, 2)
    t.strictSame(digit, (await server.predict('digits', sample)).body)
    t.equal(number.number, '4096')
    t.strictSame(
      server.logs.filter(({ level }) => level !== 'info'),
      [],
    )
  },
)

t.test('--handler and --extra-files give a bare model a handler', async (t) => {
  const handler = `import { offset } from './extra.js'
    export default {
      preprocess: ({ body }: { body: number[] }) => ({ x: { type: 'float32', data: body, dims: [1, 4] } }),
      postprocess: ({ y }) => y.data[0] + offset,
    }`
  const files = {
    'a.onnx': affine(),
    'code/mine.ts': handler,
    'code/extra.js': 'export const offset = 100',
    'b.txt': '',
  }
  const server = await serve(
    t,
    [
      'a.onnx',
      '--handler',
      'code/mine.ts',
      '--extra-files',
      'code/extra.js',
      '--extra-files',
      'b.txt',
    ],
    { files },
  )
  t.equal((await server.predict('a', [1, 2, 3, 4])).body, 103)
  await server.stop()
  t.strictSame(readdirSync(join(server.cwd, '.ortserve/unpacked')), [], 'it cleans up')
})

t.test("a TorchServe config's settings reach the model", async (t) => {
  const config = `model_store=store\nload_models=all\ndefault_response_timeout=10000000   # long\njob_queue_size=1\n-XX:+UseG1GC
models={\\\n  "a": {"1.0": {"minWorkers": 2, "maxWorkers": 4, "batchSize": 3, "maxBatchDelay": 600000}}\\\n}`
  const files = { 'ts.properties': config, 'store/a.onnx': affine() }
  const server = await serve(t, ['--ts-config', 'ts.properties', '--ncs', '--dt', '--foreground'], {
    files,
  })
  t.match(await server.describe('a'), {
    minWorkers: 2,
    maxWorkers: 4,
    batchSize: 3,
    responseTimeout: 1e7,
    loadedAtStartup: true,
    workers: { length: 2 },
  })
  const responses = await Promise.all([1, 2, 3].map(() => server.predict('a', oneRow)))
  t.strictSame(
    responses.map(({ batchSize }) => batchSize),
    [3, 3, 3],
  )
})

t.test('/ping is healthy only once the models are warm, and early requests wait', async (t) => {
  const server = await serve(t, ['slow'], {
    files: modelFolder('slow', { handler: slowLoadingHandler }),
    until: /^Listening/,
  })
  const early = server.predict('slow', '')
  await untilQueued(server, 'slow', 1)
  t.match(await call(`${server.inference}/ping`), { status: 500, body: { status: 'Unhealthy' } })
  openGate(server, 'slow')
  t.equal((await early).text, 'loaded')
  await server.logged(/^Ready/)
  t.equal((await call(`${server.inference}/ping`)).status, 200)
})

t.test('SIGTERM answers what was accepted, and exits with 0', async (t) => {
  const files = modelFolder('gated', {
    handler: gatedHandler,
    yaml: 'batchSize: 2\nmaxBatchDelay: 600000',
  })
  const server = await serve(t, ['gated'], { files })
  const accepted = ['a', 'b', 'c'].map((body) => server.predict('gated', body))
  await server.logged(/^started/)
  await untilQueued(server, 'gated', 1)
  const silent = connect(new URL(server.inference).port, '127.0.0.1').on('error', () => {})
  t.teardown(() => silent.destroy())
  await once(silent, 'connect')
  const ended = server.stop()
  await server.logged(/^Stopping/)
  openGate(server, 'gated')
  t.strictSame(
    (await Promise.all(accepted)).map(({ text }) => text),
    ['a', 'b', 'c'],
  )
  t.match(await ended, { code: 0, stderr: /^$/ })
})

t.test('SIGTERM ends a load, unless an accepted request waits for it', async (t) => {
  const options = {
    files: modelFolder('slow', { handler: slowLoadingHandler }),
    until: /^Listening/,
  }
  t.match(await (await serve(t, ['slow'], options)).stop(), { code: 0, stderr: /^$/ })

  const server = await serve(t, ['slow'], options)
  const early = server.predict('slow', '')
  await untilQueued(server, 'slow', 1)
  const ended = server.stop()
  await until(async () => /stopping/.test((await call(`${server.inference}/ping`)).body.detail))
  openGate(server, 'slow')
  t.equal((await early).text, 'loaded')
  t.match(await ended, { code: 0, stderr: /^$/ })
})

t.test('a failure is one message, with 2 for usage and 1 for the rest', async (t) => {
  const occupant = createServer().listen(0, '127.0.0.1')
  t.teardown(() => occupant.close())
  await once(occupant, 'listening')
  const cwd = tempFolder(t, {
    'a.onnx': affine(),
    'bad.properties': 'job_queue_size=many',
    ...modelFolder('fails', {
      handler: 'export default { initialize() { throw new Error("no licence") }, handle() {} }',
    }),
  })
  const cases = [
    [['--bogus'], 2, /unknown option '--bogus'.*--set inference_address=/s],
    [[], 2, /nothing to serve/],
    [['--handler', 'tensor'], 2, /need a model/],
    [['a.onnx', '--set', 'oops'], 2, /KEY=VALUE/],
    [['b.onnx'], 1, /Model not found at: b.onnx/],
    [['a.onnx', 'a.onnx'], 1, /already registered/],
    [
      ['a.onnx', 'fails'],
      1,
      /Failed to start workers for model fails version: 1.0. .*mjs:1: no licence/,
    ],
    [['--model-store', 'nowhere'], 1, /--model-store directory not found: nowhere/],
    [['--ts-config', 'nothing'], 1, /--ts-config file not found: nothing/],
    [['--ts-config', 'bad.properties'], 1, /bad.properties:1: job_queue_size must be/],
    [
      ['a.onnx', '--set', `metrics_address=http://127.0.0.1:${occupant.address().port}`],
      1,
      /Another program is using it.*metrics_address/,
    ],
  ]
  for (const [args, code, message] of cases) {
    const result = await runCli(['serve', ...anyPorts, ...args], { cwd })
    t.match(result, { code, stderr: message }, args.join(' '))
    t.equal(result.stderr.trimEnd().split('\n').length, 1)
  }
})

t.test('"ortserve config" prints each value with its source', async (t) => {
  const cwd = tempFolder(t, {
    'config.properties': 'enable_envvars_config=true\njob_queue_size=5\nworkflow-store=x',
  })
  const { stdout } = await runCli(['config', '--enable-model-api'], {
    cwd,
    env: { TS_LOG_LEVEL: 'warn' },
  })
  for (const line of [
    /^job_queue_size=5 +# config.properties:2$/m,
    /^enable_model_api=true +# --enable-model-api$/m,
    /^log_level=warn +# TS_LOG_LEVEL$/m,
    /^state_dir=.ortserve +# default$/m,
    /Did you mean workflow_store/,
  ]) {
    t.match(stdout, line)
  }
})
