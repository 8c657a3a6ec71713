import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, existsSync, openSync, readdirSync, readFileSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { anyPorts, call, cliPath, runCli } from '../support/cli.js'
import { gatedHandler, isRunning, openGate, until } from '../support/control.js'
import { modelFolder, tempFolder, writeFiles } from '../support/files.js'

/** A working folder with a temp folder of its own, so that no other server's pid file is seen. */
function deployment(t, files = {}) {
  const cwd = tempFolder(t, { 'tmp/.keep': '', 'store/.keep': '', ...files })
  const env = { TMPDIR: '', TEMP: join(cwd, 'tmp'), LOG_LOCATION: '', NODE_OPTIONS: '' }
  const read = (name) => readFileSync(join(cwd, name), 'utf8')
  symlinkSync(cliPath, join(cwd, 'torchserve'))
  const command = [process.execPath, join(cwd, 'torchserve')]

  /** The server keeps its starter's output, so that goes to a file. */
  function launch(args) {
    const out = openSync(join(cwd, 'out'), 'w')
    const child = spawn(process.execPath, [cliPath, ...args, ...anyPorts], {
      cwd,
      env: { ...process.env, ...env },
      stdio: ['ignore', out, out],
    })
    closeSync(out)
    return child
  }
  return {
    cwd,
    read,
    launch,
    run: (args, more) => runCli(args, { cwd, env: { ...env, ...more }, command }),
    logged: (pattern) => until(() => pattern.exec(read('out'))),
    leftovers: () => readdirSync(join(cwd, 'tmp')).filter((it) => it.startsWith('.model_server')),
  }
}

t.test('--start leaves a ready server behind, and --stop drains it', async (t) => {
  const here = deployment(t, modelFolder('store/gated', { handler: gatedHandler }))
  const flags = ['--models', 'gated', '--log-config', 'log4j2.xml', '--model-store=store']
  t.strictSame(await once(here.launch([...flags, '--start']), 'exit'), [0, null])
  const pid = Number(here.read('tmp/.model_server.pid'))
  t.teardown(() => isRunning(pid) && process.kill(pid, 'SIGKILL'))
  t.match(here.read('out'), /^Model server started\.$/m)
  await here.logged(/--log-config: log_config is for the JVM/)
  t.match(readdirSync(join(here.cwd, 'logs/config')), [/^\d{17}-startup\.cfg$/])
  t.hasStrict(await here.run(flags), {
    code: 1,
    stdout: 'TorchServe is already running, please use torchserve --stop to stop TorchServe.\n',
  })

  const [, url] = await here.logged(/inference on ([^,]+),/)
  const headers = {
    authorization: `Bearer ${JSON.parse(here.read('key_file.json')).inference.key}`,
  }
  const response = call(`${url}/predictions/gated`, { method: 'POST', body: 'held', headers })
  await here.logged(/started held/)
  const stopped = here.run(['--stop'])
  await here.logged(/Stopping/)
  openGate(here, 'store/gated')
  t.hasStrict(await response, { status: 200, text: 'held' })
  t.hasStrict(await stopped, { code: 0, stdout: 'TorchServe has stopped.\n' })
  t.notOk(isRunning(pid))
  t.strictSame(here.leftovers(), [])
  t.notOk(existsSync(join(here.cwd, 'key_file.json')))
})

t.test('--foreground is the server itself, and keeps a key file that it was given', async (t) => {
  const here = deployment(t, {
    'key_file.json': { inference: 'k'.repeat(16), management: 'm'.repeat(16) },
    'ts.properties': 'model_store=store\nkey_file=key_file.json',
  })
  const server = here.launch(['--foreground', '--ts-conf', 'ts.properties', '--no-config-snapshot'])
  t.teardown(() => server.kill('SIGKILL'))
  const ended = once(server, 'exit')
  await here.logged(/Model server started/)
  t.equal(here.read('tmp/.model_server.pid'), String(server.pid))
  t.hasStrict(await here.run(['--stop', '--foreground']), { code: 0 })
  t.strictSame(await ended, [0, null])
  t.ok(existsSync(join(here.cwd, 'key_file.json')))
  t.notOk(existsSync(join(here.cwd, 'logs/config')), 'with --ncs, no snapshot is written')
})

t.test('a start that fails says why', async (t) => {
  const handler = 'export default { initialize() { throw new Error("no weights") }, handle() {} }'
  const here = deployment(t, modelFolder('store/broken', { handler }))
  t.match(await here.run(['--model-store', 'store', '--models', 'all', ...anyPorts]), {
    code: 1,
    stderr: /^error: .*no weights.*\n$/,
  })
  t.strictSame(here.leftovers(), [])
})

t.test("TorchServe's rejections", async (t) => {
  const here = deployment(t)
  for (const [args, message, env] of [
    [[], 'Missing mandatory parameter --model-store'],
    [['--model-store', 'gone'], '--model-store directory not found: gone'],
    [['--workflow-store', 'gone'], '--workflow-store directory not found: gone'],
    [['--start'], '--ts-config file not found: gone', { TS_CONFIG_FILE: 'gone' }],
    [
      ['--start'],
      'Invalid temp directory: gone, please check TEMP environment variable.',
      { TEMP: 'gone', TMPDIR: join(here.cwd, 'tmp') },
    ],
  ]) {
    t.hasStrict(await here.run(args, env), { code: 1, stdout: `${message}\n`, stderr: '' }, message)
  }
  for (const args of [['--start', '--stop'], ['--model'], ['--start', 'a.mar']]) {
    t.match(await here.run(args), { code: 2, stderr: /^error: / }, args.join(' '))
  }
  t.hasStrict(await here.run(['-v']), { code: 0, stdout: 'TorchServe Version is 0.12.0\n' })
})

t.test('a stale pid file never gets a stranger signalled', async (t) => {
  const here = deployment(t)
  const stranger = spawn('cat')
  t.teardown(() => stranger.kill())
  for (const text of [String(stranger.pid), '', 'soon']) {
    writeFiles(here.cwd, { 'tmp/.model_server.pid': text })
    if (text === String(stranger.pid))
      writeFiles(here.cwd, { [`tmp/.model_server.${text}.birth`]: 'an earlier boot 1' })
    t.hasStrict(await here.run(['--stop']), {
      code: 0,
      stdout: 'Removing orphan pid file.\nTorchServe is not currently running.\n',
    })
    t.strictSame(here.leftovers(), [])
  }
  t.ok(isRunning(stranger.pid))
})
