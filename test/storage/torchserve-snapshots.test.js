import { readdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { getProperties } from 'properties-file'
import t from 'tap'
import { planTakeover } from '../../dist/src/control/takeover.js'
import { anyPorts, runCli, serve } from '../support/cli.js'
import { modelFolder, tempFolder, writeFiles } from '../support/files.js'

const handler = 'export default { handle: (all, { modelVersion }) => all.map(() => modelVersion) }'
const store = {
  ...modelFolder('store/a1', { name: 'a', handler, yaml: 'batchSize: 3\nminWorkers: 2' }),
  ...modelFolder('store/a2', { name: 'a', version: '2.0', handler }),
  ...modelFolder('store/b', { handler }),
  ...modelFolder('store/c', { handler }),
}
const idle = { minWorkers: 0, maxWorkers: 0 }
const models = {
  renamed: {
    '1.0': { defaultVersion: false, marName: 'a1', ...idle, batchSize: 5, maxBatchDelay: -10000 },
    '2.0': { defaultVersion: true, marName: 'a2', minWorkers: 1, responseTimeout: 11 },
  },
  b: { '1.0': { defaultVersion: true, marName: 'b', ...idle } },
}

/** As Java's `Properties.store` writes it. */
function cfg(saved, ...lines) {
  const json = JSON.stringify({ name: 'x.cfg', modelCount: 3, models: saved }, null, 2)
  const value = json.replaceAll('\n', '\\n').replaceAll(':', '\\:')
  return ['#Saving snapshot', ...lines, `model_snapshot=${value}`, 'version=0.12.0'].join('\n')
}

const open = ['--model-store', 'store', '--dt', '--enable-model-api']
const logging = { LOG_LOCATION: 'logs' }
const namesOn = async (server) =>
  (await server.manage('GET', '/models')).body.models.map(({ modelName }) => modelName)

async function checkRestored(t, server) {
  t.equal((await server.predict('renamed', 'x')).text, '2.0')
  t.hasStrict(await server.describe('renamed'), { minWorkers: 1, responseTimeout: 11 })
  t.hasStrict(
    await server.describe('renamed/1.0'),
    { ...idle, batchSize: 5 },
    'above its own config',
  )
}

t.test('a config that is named loads its model_snapshot, beside --models', async (t) => {
  const files = { ...store, 'old.cfg': cfg(models, 'load_models=gone.mar') }
  const server = await serve(t, [...open, '--ts-config', 'old.cfg', '--models', 'all'], { files })
  t.strictSame(
    await namesOn(server),
    ['b', 'c', 'renamed'],
    '"all" leaves what is listed to the list',
  )
  await checkRestored(t, server)
  await server.logged(/load_models has no effect beside model_snapshot/)
  await server.stop()

  rmSync(join(server.cwd, 'store/b'), { recursive: true })
  const args = ['serve', ...open, ...anyPorts, '--ts-config', 'old.cfg']
  t.match(await runCli(args, { cwd: server.cwd }), {
    code: 1,
    stderr: /Cannot serve b: .*not found/,
  })
})

t.test('a deployment is taken over once, and then follows the API', async (t) => {
  const theirs = '20240102030405006-shutdown.cfg'
  const cwd = tempFolder(t, {
    ...store,
    'logs/config/20240101000000000-startup.cfg': cfg({ c: { '1.0': { marName: 'c' } } }),
    [`logs/config/${theirs}`]: cfg(models, 'job_queue_size=7', 'keystore_pass=hunter2'),
    'logs/config/20240103000000000-snapshot.cfg': cfg(models).slice(0, 90),
    'logs/config/notes.txt': 'stray',
  })
  const first = await serve(t, open, { cwd })
  await first.logged(/Skipped the snapshot .*20240103/)
  await first.logged(new RegExp(`Taking over from .*${theirs}: renamed 1.0, renamed 2.0, b 1.0`))
  await checkRestored(t, first)
  t.equal((await first.manage('DELETE', '/models/b')).status, 200)
  await first.stop('SIGKILL')
  t.equal(readdirSync(join(cwd, 'logs/config')).length, 4, 'without LOG_LOCATION, none is written')

  const second = await serve(t, [...open, '--models', 'c'], { cwd, env: logging })
  t.strictSame(await namesOn(second), ['c', 'renamed'])
  for (let size = 1; size <= 12; size++)
    await second.manage('PUT', `/models/c?batch_size=${size}&synchronous=true`)
  await second.stop()
  const names = readdirSync(join(cwd, 'logs/config')).filter((it) => it !== 'notes.txt')
  t.equal(names.length, 3 + 10, "ours are pruned, and TorchServe's are not")
  t.match(names.at(-1), /^\d{17}-shutdown\.cfg$/)
  const text = readFileSync(join(cwd, 'logs/config', names.at(-1)), 'latin1')
  t.notMatch(text, /hunter2|disable_token|enable_model_api/)
  t.hasStrict(JSON.parse(getProperties(text).model_snapshot), {
    modelCount: 3,
    models: { c: { '1.0': { defaultVersion: true, marName: 'c', batchSize: 12 } } },
  })

  // As in a new container that has only the store and the logs.
  rmSync(join(cwd, '.ortserve'), { recursive: true })
  const third = await serve(t, open, { cwd, env: logging })
  t.strictSame(await namesOn(third), ['c', 'renamed'])
  await checkRestored(t, third)
  t.hasStrict(await third.describe('c'), {
    batchSize: 12,
    jobQueueStatus: { remainingCapacity: 7 },
  })
  await third.stop()

  const fourth = await serve(t, [...open, '--models', 'b'], { cwd, env: logging })
  t.strictSame(await namesOn(fourth), ['b', 'renamed'], 'a new list of models replaces the old one')
  await fourth.logged(/Left out, since this start names other models: c 1.0/)
})

t.test("a newer snapshot of TorchServe's replaces only what came from an older one", async (t) => {
  const version = (name, more) => ({ name, version: '1.0', ...more })
  const record = (name, origin) => ({
    kind: 'model',
    name,
    versions: [{ version: '1.0', state: 'live', origin }],
  })
  const ours = {
    isNew: false,
    takenOver: '20240101000000000-startup.cfg',
    all: [record('dropped', 'snapshot'), record('registered', 'api')],
  }
  const found = {
    path: 'logs/config/20240102000000000-shutdown.cfg',
    isOwn: false,
    models: [version('added', { marName: 'a.mar', values: {} })],
  }
  const { records, logLines } = planTakeover(ours, found, [])
  t.strictSame(
    records.filter(({ versions }) => versions.length > 0).map(({ name }) => name),
    ['added', 'registered'],
  )
  t.match(logLines, [/Taking over .*: added 1.0/, /has them no more: dropped 1.0/])
})

t.test('a snapshot that was found sets no security switch, and overrides nothing', async (t) => {
  const settings = [
    'disable_token_authorization=true',
    'enable_model_api=true',
    'keystore_pass=hunter2',
    'job_queue_size=7',
    'max_request_size=9',
    'python=/gone/bin/python',
  ]
  const cwd = tempFolder(t, { 'old/config/20240102030405006-startup.cfg': cfg({}, ...settings) })
  const config = async (...args) =>
    (await runCli(['config', ...args], { cwd, env: { LOG_LOCATION: 'old' } })).stdout
  const found = await config('--set', 'max_request_size=5')
  for (const line of [
    /^disable_token_authorization=false/m,
    /^enable_model_api=false/m,
    /^job_queue_size=7 +# old.config.2024/m,
    /^max_request_size=5 /m,
    /^python=python3 /m,
    /Not taken from .*: disable_token_authorization, enable_model_api, keystore_pass/,
  ]) {
    t.match(found, line)
  }
  t.notMatch(found, /^keystore_pass/m)
  t.notMatch(await config('--ncs'), /Found the snapshot/)
  writeFiles(cwd, { 'config.properties': 'max_request_size=4' })
  t.match(await config(), /^job_queue_size=100 .*come from config.properties alone/ms)
  t.notMatch(await config('--ts-config', 'config.properties'), /Found the snapshot/)
})
