import { spawn } from 'node:child_process'
import { EventEmitter, once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as delay } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { projectRoot, tempFolder } from './files.js'

// Or each test file spends a tenth of a second optimising fetch's HTTP parser, which is WebAssembly.
setFlagsFromString('--liftoff-only')

export const cliPath = join(projectRoot, 'dist/server/cli/main.js')

const recordsCoverage = process.env.TEST_COVERAGE_DIR !== undefined
/** For a child process: what records coverage, but not the loaders of tap's own runner. */
export const nodeOptions = recordsCoverage ? process.env.NODE_OPTIONS : ''

export const anyPortSettings = [
  ...['inference', 'management', 'metrics'].map((api) => `${api}_address=http://127.0.0.1:0`),
  ...['inference', 'management'].map((api) => `grpc_${api}_port=0`),
]

/** `--set KEY=VALUE` for each setting. */
export const set = (...settings) => settings.flatMap((setting) => ['--set', setting])

export const anyPorts = set(...anyPortSettings)

/** Or a model that computes gets a worker for each core, and each worker takes time to start. */
export const oneWorker = ['--set', 'default_workers_per_model=1']

/** A `command` that runs the CLI after a line of shell. */
export function afterShell(line) {
  return ['sh', '-c', `${line} && exec "$@"`, 'sh', process.execPath, cliPath]
}

/** So that a test means the same on a machine with a GPU. */
let gpuArgs = ['--set', 'number_of_gpu=0']
const everyServersArgs = []

/** Lets every server that this test file starts from now on see the GPUs. */
export function useGpus() {
  gpuArgs = []
}

/** Gives these flags to every server that this test file starts from now on. */
export function serveAllWith(...args) {
  everyServersArgs.push(...args)
}

function launch(args, { cwd, env, command = [process.execPath, cliPath] }) {
  const [program, ...first] = command
  const child = spawn(program, [...first, ...args], {
    cwd,
    env: { ...process.env, NODE_OPTIONS: nodeOptions, ORT_DISABLE_TELEMETRY: '1', ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
  })
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text
    })
  }
  const ended = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }))
  return { child, ended }
}

/** Runs the built CLI to its end. Resolves with `{ code, signal, stdout, stderr }`. */
export function runCli(args, options = {}) {
  return launch(args, options).ended
}

/** Why `startServer` fails with these settings. Far cheaper than a run of the CLI, for a table of them. */
export async function startError(settings) {
  const { startServer } = await import('../../dist/server/index.js')
  const ports = Object.fromEntries(anyPortSettings.map((it) => it.split('=')))
  try {
    await (await startServer({ settings: { ...ports, log_level: 'error', ...settings } })).close()
  } catch ({ message, detail = '' }) {
    return `${message} ${detail}`
  }
  throw new Error('The server started.')
}

/**
 * Starts `ortserve serve ARGS` on free ports, in a new folder that holds `files` (or in `cwd`), and
 * stops it when the test ends. Resolves once it is ready, or at the log message `until`. `onLaunch`
 * gets the child process at once.
 */
export async function serve(t, args, options = {}) {
  const { files, cwd = tempFolder(t, files), until = /^Ready/, ports = anyPorts } = options
  const { child, ended } = launch(['serve', ...args, ...ports, ...gpuArgs, ...everyServersArgs], {
    ...options,
    cwd,
  })
  options.onLaunch?.(child)
  const logs = []
  const arrivals = new EventEmitter().setMaxListeners(0)
  createInterface({ input: child.stdout }).on('line', (line) => {
    logs.push(line.startsWith('{') ? JSON.parse(line) : { msg: line, unstructured: true })
    arrivals.emit('line')
  })

  /** The first log record whose message matches a pattern, or that passes a test. */
  async function logged(wanted) {
    const matches = wanted instanceof RegExp ? ({ msg }) => wanted.test(msg) : wanted
    for (;;) {
      const found = logs.find(matches)
      if (found) return found
      const end = await Promise.race([once(arrivals, 'line'), ended])
      if (!Array.isArray(end) && !logs.some(matches)) {
        throw new Error(`The server ended with ${end.code ?? end.signal}: ${end.stderr}`)
      }
    }
  }

  const stop = (signal = 'SIGTERM') => {
    child.kill(signal)
    return ended
  }
  t.teardown(async () => {
    // At this signal the server saves its coverage, and then kills itself.
    if (recordsCoverage) await Promise.race([stop('SIGUSR2'), delay(2000, null, { ref: false })])
    await stop('SIGKILL')
  })
  const { inference, management, metrics, grpcInference, grpcManagement } =
    await logged(/^Listening/)
  await logged(until)

  const server = {
    cwd,
    pid: child.pid,
    inference,
    management,
    metrics,
    grpcInference,
    grpcManagement,
    logs,
    logged,
    stop,
    ended,
  }
  server.predict = (model, body, init) =>
    call(`${inference}/predictions/${model}`, { method: 'POST', body, ...init })
  server.run = (workflow, body, init) =>
    call(`${inference}/wfpredict/${workflow}`, { method: 'POST', body, ...init })
  server.manage = (method, path, init) => call(management + path, { method, ...init })
  server.describe = async (model) => (await server.manage('GET', `/models/${model}`)).body[0]
  server.scrape = async () => (await call(`${metrics}/metrics`)).text
  return server
}

/** One HTTP call. A plain object or array is sent as JSON; `body` in the result is parsed JSON. */
export async function call(url, { body, headers, ...init } = {}) {
  const isJson = Array.isArray(body) || body?.constructor === Object
  const response = await fetch(url, {
    ...init,
    body: isJson ? JSON.stringify(body) : body,
    headers: { ...(isJson && { 'content-type': 'application/json' }), ...headers },
  })
  const bytes = Buffer.from(await response.arrayBuffer())
  const text = bytes.toString()
  const parsed = /[/+]json\b/.test(response.headers.get('content-type')) && text.trim() !== ''
  return {
    status: response.status,
    headers: response.headers,
    bytes,
    text,
    body: parsed ? JSON.parse(text) : text,
    batchSize: Number(/batch;desc="?(\d+)/.exec(response.headers.get('server-timing'))?.[1]),
  }
}
