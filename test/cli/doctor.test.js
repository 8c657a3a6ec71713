import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import t from 'tap'
import { anyPorts, runCli } from '../support/cli.js'
import { modelFolder, projectRoot, tempFolder } from '../support/files.js'

async function doctor(t, args, { files, env } = {}) {
  const cwd = tempFolder(t, files)
  const result = await runCli(['doctor', ...anyPorts, ...args], { cwd, env })
  const about = (topic) =>
    result.stdout
      .split('\n')
      .map((line) => /^(?<status>\w+) +(?<topic>\w+) +(?<text>.*)$/.exec(line)?.groups)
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
  t.match(about('python'), [{ text: /needs none/ }])
  for (const topic of ['default', 'inference', 'management', 'metrics', 'tokens', 'state_dir']) {
    t.match(about(topic), [{ status: 'ok' }], topic)
  }
  t.match(about('model_store'), [{ status: 'ok', text: store }])
  t.match(about('models'), [{ status: 'ok', text: 'digits' }])
  t.same(readdirSync(cwd), [], 'it leaves no files')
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
  const { code, stderr, about } = await doctor(t, ['--set', `management_address=${address}`])
  t.equal(code, 1)
  t.match(about('inference'), [{ status: 'ok' }])
  t.match(about('management'), [{ status: 'fail', text: /in use.*management_address/ }])
  t.equal(stderr, 'error: The server would not start. See: management.\n')
})

t.test('each model that cannot be served fails', async (t) => {
  const { code, about } = await doctor(t, ['--models', 'missing.onnx', 'broken'], {
    files: modelFolder('broken', { handler: 'export default {' }),
  })
  t.equal(code, 1)
  t.match(about('models'), [
    { status: 'fail', text: /missing\.onnx/ },
    { status: 'fail', text: /does not compile/ },
  ])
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
  t.match(await doctor(t, ['--help']), { code: 0, stdout: /Example:\n +ortserve doctor/ })
  t.has(await doctor(t, ['--set', 'nothing']), { code: 2, stdout: '' })
})
