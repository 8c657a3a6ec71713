import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readdirSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import t from 'tap'
import { readTree, zipOf } from '../support/archives.js'
import { anyPorts, cliPath, runCli } from '../support/cli.js'
import { modelFolder, projectRoot, tempFolder } from '../support/files.js'

async function doctor(t, args, { files, env } = {}) {
  const cwd = tempFolder(t, files)
  const result = await runCli(['doctor', ...anyPorts, ...args], { cwd, env })
  const about = (topic) =>
    result.stdout
      .split(/\n(?! )/)
      .map((item) => /^(?<status>\w+) +(?<topic>\w+) +(?<text>.*)$/s.exec(item)?.groups)
      .filter((finding) => finding?.topic === topic)
  return { ...result, cwd, about }
}

t.test('a sound set-up passes, with or without a GPU', async (t) => {
  const store = join(projectRoot, 'model-store')
  const { code, stderr, cwd, about } = await doctor(t, ['--model-store', store, '--models', 'all'])
  t.equal(code, 0)
  t.equal(stderr, '')
  t.match(about('ortserve'), [{ text: /ONNX Runtime \d+\.\d+/ }])
  t.match(about('node'), [{ status: 'ok', text: process.version }])
  t.match(about('budget'), [{ text: /\d+ CPUs? and [\d.]+ .B of memory/ }])
  t.match(about('cpu'), [{ status: 'ok' }])
  t.match(about('webgpu'), [{ status: /ok|warn|absent/ }])
  t.match(about('python'), [{ text: /^3\.\d+.* torchserve.* torch/ }])
  for (const topic of [
    'default',
    'inference',
    'management',
    'metrics',
    'grpc',
    'tokens',
    'state_dir',
  ]) {
    t.match(about(topic), [{ status: 'ok' }], topic)
  }
  t.match(about('model_store'), [{ status: 'ok', text: store }])
  t.match(about('models'), [{ status: 'ok', text: /digits 1.0 loads at start.*ONNX Runtime/ }])
  t.strictSame(readdirSync(cwd), [], 'it leaves no files')
})

t.test("it takes serve's sources, with their handler", async (t) => {
  const model = join(projectRoot, 'model-store/digits/model.onnx')
  const { code, about } = await doctor(t, [model, '--handler', 'image_classifier'])
  t.equal(code, 0)
  t.match(about('models'), [{ status: 'ok', text: /loads at start.*built-in image_classifier/ }])
})

t.test('what would not stop the server is reported, and passes', async (t) => {
  const { code, about } = await doctor(t, ['--models', 'a=http://me:secret@127.0.0.1:1/a.mar'], {
    env: { PATH: '' },
    files: {
      'config.properties':
        'job-queue-size=5\nnumber_of_gpu=0\nstate_dir=taken/state\nmodel_store=gone',
      taken: 'a file',
    },
  })
  t.equal(code, 0)
  t.match(about('config'), [{ status: 'ok' }, { status: 'warn', text: /job_queue_size/ }])
  t.match(about('default'), [{ text: /runs on cpu/ }])
  t.match(about('python'), [{ status: 'absent' }])
  t.match(about('state_dir'), [{ status: 'warn', text: /is not a folder.*set state_dir/ }])
  t.match(about('model_store'), [{ status: 'warn', text: /Set model_store/ }])
  t.match(about('models'), [{ text: /^http:\/\/127.0.0.1:1\/a.mar .* not checked/ }])
})

t.test('a port in use fails', async (t) => {
  const occupant = createServer().listen(0, '127.0.0.1')
  t.teardown(() => occupant.close())
  await once(occupant, 'listening')
  const address = `http://127.0.0.1:${occupant.address().port}`
  const { code, stderr, about } = await doctor(t, [
    '--set',
    `management_address=${address}`,
    '--set',
    `grpc_management_port=${occupant.address().port}`,
  ])
  t.equal(code, 1)
  t.match(about('inference'), [{ status: 'ok' }])
  t.match(about('management'), [{ status: 'fail', text: /in use.*management_address/ }])
  t.match(about('grpc'), [{ status: 'ok' }, { status: 'fail', text: /grpc_management_port/ }])
  t.equal(stderr, 'error: The server would not start. See: management, grpc. [INVALID_CONFIG]\n')
})

t.test('a deployment: each key and each archive is told of, and nothing changes', async (t) => {
  const script = 'export default { handle: (requests) => requests }'
  const inPython = (folder, source, more) =>
    modelFolder(`store/${folder}`, { handler: 'h.py', files: { 'h.py': source }, ...more })
  const entry = 'def handle(data, context): return data'
  const withRequirements = inPython('pinned', `import no_such_package\n${entry}`)
  withRequirements['store/pinned/requirements.txt'] = 'no_such_package'
  withRequirements['store/pinned/MAR-INF/MANIFEST.json'].model.requirementsFile = 'requirements.txt'
  const saved = { models: { old: { '1.0': { marName: 'kept.mar', minWorkers: 3 } } } }
  const files = {
    'config.properties': `model_store=store
      job_queue_size=5
      vmargs=-Xmx4g
      metrics_address=http://127.0.0.1:1
      load_workflows=
      install_py_dep_per_model=true
      metrics_config=metrics.yaml`,
    'metrics.yaml': 'ts_metrics:\n  gauge:\n    - {name: Nope, unit: x, dimensions: []}',
    'logs/config/20240102030405006-shutdown.cfg': `model_snapshot=${JSON.stringify(saved)}`,
    ...inPython('sound', `raise SystemExit("it was run")\n${entry}`, {
      yaml: 'minWorkers: 2\nbatchSize: 4\nhandler: {a: 1}\nparallelType: tp',
    }),
    ...inPython('lacking', `import no_such_package\n${entry}`),
    ...withRequirements,
    ...modelFolder('store/twin', { name: 'sound', handler: script }),
    ...modelFolder('store/broken', { handler: 'export default {' }),
    'store/kept.mar': zipOf({
      'MAR-INF/MANIFEST.json': { model: { modelName: 'kept', handler: 'h.mjs' } },
      'h.mjs': script,
    }),
    'store/flow.war': zipOf({
      'WAR-INF/MANIFEST.json': {
        workflow: { workflowName: 'flow', specFile: 's.yaml', handler: 'h.py' },
      },
      's.yaml': 'models:\n  m: {url: gone.mar}\ndag:\n  pre: [m]',
      'h.py': 'def pre(data, context): return data',
    }),
  }
  const named = ['sound', 'lacking', 'pinned', 'twin', 'missing.onnx']
  const { code, cwd, about } = await doctor(t, ['--start', '--models', ...named], { files })
  t.equal(code, 1)
  const keys = about('config').map(({ text }) => text)
  for (const line of [
    /:2: job_queue_size applies/,
    /:3: vmargs .* not needed/,
    /:4: metrics_address has no effect, because it is also set by --set/,
    /:5: load_workflows is blank/,
  ]) {
    t.match(keys.join('\n'), line)
  }
  t.match(about('metrics_yaml'), [{ status: 'warn', text: /does not measure Nope/ }])
  t.match(about('models'), [
    {
      status: 'warn',
      text: /sound 1.0 loads at start. It needs Python.*Workers: 2. Batches: up to 4 .*server reads minWorkers, batchSize.*handler reads handler.*parallelType has no effect/s,
    },
    { status: 'fail', text: /lacking 1.0 .*cannot run yet.*-m pip install no_such_package/s },
    { status: 'ok', text: /requirements.txt is installed at load, and must bring no_such_package/ },
    { status: 'fail', text: /^twin cannot load: Another archive is sound 1.0/ },
    { status: 'fail', text: /^missing.onnx cannot load/ },
    { status: 'ok', text: /^kept.mar: old 1.0 is restored at start.*Workers: 3/s },
    { status: 'warn', text: /^broken cannot load.*does not compile/ },
  ])
  t.equal(about('models').length, 7)
  t.match(about('workflows'), [
    { status: 'ok', text: /^flow.war: workflow flow waits for a register call/ },
    { status: 'ok', text: /flow__pre 1.0 .*It needs Python/ },
    { status: 'warn', text: /^gone.mar cannot load/ },
  ])
  t.strictSame(Object.keys(readTree(cwd)).sort(), Object.keys(files).sort())
  t.notOk(existsSync(join(cwd, '.ortserve')))
})

t.test('a broken config fails, and the machine is still examined', async (t) => {
  const { code, about } = await doctor(t, [], {
    files: { 'config.properties': 'job_queue_size=many' },
  })
  t.equal(code, 1)
  t.match(about('config'), [{ status: 'fail', text: /job_queue_size/ }])
  t.match(about('cpu'), [{ status: 'ok' }])
})

t.test('usage', async (t) => {
  t.match(await doctor(t, ['--help']), { code: 0, stdout: /Examples:\n +ortserve doctor/ })
  t.hasStrict(await doctor(t, ['--set', 'nothing']), { code: 2, stdout: '' })
})

t.test('it finishes quietly if its reader leaves, as head does', async (t) => {
  const child = spawn(process.execPath, [cliPath, 'doctor', ...anyPorts], { cwd: tempFolder(t) })
  child.stdout.destroy()
  const [stderr, [code]] = await Promise.all([child.stderr.toArray(), once(child, 'close')])
  t.strictSame({ code, stderr: stderr.join('') }, { code: 0, stderr: '' })
})
