// The ways to get ortserve, each from a clean copy of this checkout.
import { cpSync, existsSync, readFileSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import t from 'tap'
import { tokenizerFiles, toyModel } from '../handlers/support/text-models.js'
import { serve } from '../support/cli.js'
import { modelFolder, projectRoot, tempFolder, writeFiles } from '../support/files.js'
import { run } from './support/programs.js'
import { checkTypedModel, typedModelArgs, typedModelFiles } from './support/typed-model.js'

const digits = join(projectRoot, 'model-store/digits')
const sample = readFileSync(join(digits, 'sample.png'))
/** Were the runtime's install script to run, its download would fail at this closed port. */
const noDownloads = { GLOBAL_AGENT_HTTPS_PROXY: 'http://127.0.0.1:1' }

const embeddingProgram = `
  import { startServer } from 'ortserve'

  const free = 'http://127.0.0.1:0'
  const settings = { inference_address: free, management_address: free, metrics_address: free }
  const server = await startServer({ models: ['double.onnx'], settings })
  const body = JSON.stringify({ inputs: { x: [[1, 2]] } })
  const reply = await fetch(server.inferenceUrl + '/predictions/double', { method: 'POST', body })
  console.log('answer', await reply.text())
  await server.close()
  await import('ortserve/dist/src/app.js').catch((error) => console.log('deep import', error.code))`

const lockText = readFileSync(join(projectRoot, 'package-lock.json'), 'utf8')

/** The log level is inherited, and `npm run --silent` would hide the cause of a failure. */
const npm = (cwd, ...args) =>
  run('npm', [...args, '--no-audit', '--loglevel=warn'], { cwd, env: noDownloads })

/**
 * A new project's lock, with our versions in it. npm keeps those that the package asks for and drops the
 * rest, so the result does not depend on a release that is only half published, or half cached.
 */
function lockWithOurVersions() {
  // What the package bundles, the new project may also need for itself.
  const lock = JSON.parse(lockText, (key, value) => (key === 'inBundle' ? undefined : value))
  return { lockfileVersion: lock.lockfileVersion, packages: { ...lock.packages, '': {} } }
}

/** A git repository of the files that a commit of this checkout would hold. */
async function cleanCopy(t) {
  const folder = tempFolder(t)
  const listing = ['ls-files', '-z', '--cached', '--others', '--exclude-standard']
  for (const file of (await run('git', listing, { cwd: projectRoot })).stdout.split('\0')) {
    const source = join(projectRoot, file)
    if (file !== '' && existsSync(source)) cpSync(source, join(folder, file))
  }
  const settings = ['user.name=test', 'user.email=test@localhost', 'commit.gpgSign=false']
  for (const command of [['init'], ['add', '.'], ['commit', '--message=Copy']]) {
    await run('git', [...settings.flatMap((it) => ['-c', it]), ...command], { cwd: folder })
  }
  return folder
}

async function checkDigits(t, server) {
  const { body } = await server.predict('digits', sample)
  const [[digit]] = Object.entries(body).sort(([, one], [, other]) => other - one)
  t.equal(digit, '3', 'the image classifier reads the sample')
}

/** Installs `source` in a new project, and uses it in every way. */
async function checkInstall(t, source, ...flags) {
  const cwd = tempFolder(t, {
    'package.json': { private: true, type: 'module' },
    'package-lock.json': lockWithOurVersions(),
    'program.js': embeddingProgram,
    ...modelFolder('python', { python: 'def handle(data, context): return ["from Python"]' }),
    ...modelFolder('text', {
      handler: 'text_embedding',
      onnx: toyModel(['counts']),
      files: tokenizerFiles,
    }),
    ...typedModelFiles,
    'explain.ts': readFileSync(join(projectRoot, 'examples/explain/handler.ts')),
  })
  await npm(cwd, 'install', '--prefer-offline', source, ...flags)
  t.notOk(existsSync(join(cwd, 'node_modules/tap')), 'only what the package asks for is installed')
  const command = [join(cwd, 'node_modules/.bin/ortserve')]

  const classifier = await serve(t, [digits, 'python', 'text'], { cwd, command })
  await checkDigits(t, classifier)
  t.equal((await classifier.predict('python', '')).text, 'from Python')
  t.equal((await classifier.predict('text', 'good')).status, 200, "the tokenizer's binary loads")
  t.hasStrict(await classifier.stop(), { code: 0 })
  const typed = await serve(t, typedModelArgs, { cwd, command })
  await checkTypedModel(t, typed)
  t.hasStrict(await typed.stop(), { code: 0 })

  const explainer = await serve(t, [digits, '--handler', 'explain.ts'], { cwd, command })
  t.match((await explainer.predict('digits', sample)).body, [{ label: '3' }], 'the kit loads')
  t.hasStrict(await explainer.stop(), { code: 0 })

  const { stdout } = await run(process.execPath, ['program.js'], { cwd })
  t.match(stdout, 'answer {"outputs":{"y":[[2,4]]}}', 'startServer serves, and the program ends')
  t.match(stdout, 'deep import ERR_PACKAGE_PATH_NOT_EXPORTED')
  return cwd
}

function typeCheck(cwd, file) {
  const tools = join(projectRoot, 'node_modules')
  const options = ['--noEmit', '--strict', '--module', 'nodenext', '--types', 'node']
  const args = [join(tools, 'typescript/bin/tsc'), ...options, '--typeRoots', join(tools, '@types')]
  return run(process.execPath, [...args, file], { cwd }).catch((error) => error)
}

t.test('the lock file', async (t) => {
  t.notMatch(lockText, '"resolved"', 'names no registry')
  t.notOk(
    JSON.parse(lockText).packages['node_modules/onnxruntime-node'].hasInstallScript,
    "does not ask for the runtime's install script; see docs/development.md",
  )
})

t.test('a fresh clone', async (t) => {
  const cwd = await cleanCopy(t)
  const freePorts = Object.fromEntries(
    ['INFERENCE', 'MANAGEMENT', 'METRICS'].map((api) => [
      `TS_${api}_ADDRESS`,
      'http://127.0.0.1:0',
    ]),
  )
  const npmStart = (t, args, env) =>
    serve(t, ['--', ...args], {
      cwd,
      // The shell drops the word "serve", which follows the command, and then becomes npm.
      command: ['sh', '-c', 'exec npm start "$@"'],
      ports: [],
      env: { ...noDownloads, ...freePorts, ...env },
    })

  await t.test('npm start installs, builds and serves, even set up for production', async (t) => {
    const server = await npmStart(t, [], {
      NODE_ENV: 'production',
      npm_config_ignore_scripts: 'true',
    })
    await checkDigits(t, server)
    t.match(await server.stop('SIGTERM'), { code: 0, stdout: /Stopping/ })
    t.equal(
      (await run('git', ['status', '--porcelain'], { cwd })).stdout,
      '',
      'nothing has changed',
    )
  })

  await t.test('a second start needs no registry and no build, and takes flags', async (t) => {
    const builtAt = () => statSync(join(cwd, 'dist/src/app.js')).mtimeMs
    const before = builtAt()
    const noRegistry = {
      npm_config_registry: 'http://127.0.0.1:1',
      npm_config_cache: tempFolder(t),
    }
    const server = await npmStart(t, ['--set', 'job_queue_size=7'], noRegistry)
    t.hasStrict(await server.describe('digits'), { jobQueueStatus: { remainingCapacity: 7 } })
    const { code, stderr } = await server.stop('SIGINT')
    t.equal(code, 0)
    t.notMatch(stderr, /Installing|npm warn/)
    t.equal(builtAt(), before)
  })

  await t.test('npm pack', async (t) => {
    writeFiles(cwd, {
      'dist/src/stale.d.ts': '',
      'node_modules/onnxruntime-node/bin/napi-v6/linux/x64/libonnxruntime_providers_cuda.so': '',
    })
    rmSync(join(cwd, 'dist/src/index.js'))
    // Compressing them is most of the time, and the git URL's install below has them all.
    for (const platform of ['darwin', 'win32'].filter((it) => it !== process.platform))
      rmSync(join(cwd, 'node_modules/onnxruntime-node/bin/napi-v6', platform), { recursive: true })
    const [{ filename, files }] = JSON.parse((await npm(cwd, 'pack', '--json')).stdout)
    const unwanted =
      /stale|providers_cuda|^dist\/.*\.map$|__pycache__|^dist\/(bench|scripts)|^test\//
    t.strictSame(
      files.filter(({ path }) => unwanted.test(path)),
      [],
      'holds only what users need',
    )

    // The git URL's install below runs the same package's scripts.
    await t.test('the tarball installs, even with --ignore-scripts', async (t) => {
      const project = await checkInstall(t, join(cwd, filename), '--ignore-scripts')
      t.hasStrict(await typeCheck(project, 'handler.ts'), { stdout: '' }, 'a handler type-checks')
      t.hasStrict(await typeCheck(project, 'explain.ts'), { stdout: '' }, 'and so does the kit')
      const wrong = typedModelFiles['handler.ts'].replace("'float32'", "'float33'")
      writeFiles(project, { 'wrong.ts': wrong })
      t.match((await typeCheck(project, 'wrong.ts')).stdout, /wrong\.ts.*error TS/)
    })
  })
})

t.test('a git URL installs', async (t) => {
  await checkInstall(t, `git+${pathToFileURL(await cleanCopy(t))}`)
})
