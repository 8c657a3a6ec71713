// Runs the real TorchServe and its archivers, from the reference environment.
import { spawn } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:net'
import { dirname, join } from 'node:path'
import { tempFolder } from '../../support/files.js'
import { javaHome, run } from './programs.js'
import { referenceEnvironment, referencePython } from './python.js'

async function programPath(name) {
  return join(dirname(await referencePython()), name)
}

/** Runs `torch-model-archiver` or `torch-workflow-archiver`, with `{ flag: value }`. */
export async function runArchiver(t, name, flags, cwd) {
  // Both stage their files under the model's name, in the temporary folder.
  const env = { ...referenceEnvironment, TMPDIR: tempFolder(t) }
  return run(await programPath(name), asFlags(flags), { cwd, env })
}

export function asFlags(flags) {
  return Object.entries(flags).flatMap(([flag, value]) => [`--${flag}`, value])
}

const handedOut = new Set()

/** Below the range that the system gives out, so that it is still free once Java has started. */
async function freePort() {
  for (;;) {
    const port = randomInt(20_000, 32_000)
    if (handedOut.has(port)) continue
    const server = createServer().listen(port, '127.0.0.1')
    if (!(await once(server, 'listening').catch(() => false))) continue
    handedOut.add(port)
    await once(server.close(), 'close')
    return port
  }
}

/** The keys of `config.properties` that put every listener on a free port. */
export async function freePortSettings() {
  const settings = {}
  for (const api of ['inference', 'management', 'metrics']) {
    settings[`${api}_address`] = `http://127.0.0.1:${await freePort()}`
  }
  for (const key of ['grpc_inference_port', 'grpc_management_port', 'initial_worker_port']) {
    settings[key] = await freePort()
  }
  return settings
}

export function asProperties(settings) {
  return Object.entries(settings)
    .map(([key, value]) => `${key}=${typeof value === 'object' ? JSON.stringify(value) : value}\n`)
    .join('')
}

/**
 * Starts `torchserve ARGS` in `cwd`, and ends it and its workers when the test ends. Resolves once
 * the ports are open, which is before the workers have loaded.
 */
export async function startTorchServe(t, args, cwd) {
  const scratch = tempFolder(t)
  const child = spawn(await programPath('torchserve'), ['--start', '--foreground', ...args], {
    cwd,
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
    env: {
      ...process.env,
      ...referenceEnvironment,
      JAVA_HOME: await javaHome(),
      // Starts sooner, on less CPU.
      JAVA_TOOL_OPTIONS: '-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData',
      TEMP: scratch,
      TMPDIR: scratch,
      LOG_LOCATION: join(scratch, 'logs'),
      METRICS_LOCATION: join(scratch, 'logs'),
    },
  })
  const closed = once(child, 'close')
  const killGroup = () => child.exitCode ?? child.signalCode ?? process.kill(-child.pid, 'SIGKILL')
  process.once('exit', killGroup)
  t.teardown(async () => {
    process.off('exit', killGroup)
    killGroup()
    await closed
  })

  let output = ''
  await new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding('utf8').on('data', (text) => {
        output += text
        if (output.includes('Model server started.')) resolve()
      })
    }
    closed.then(() => reject(new Error(`TorchServe ended:\n${output}`)), reject)
  })
  return { output: () => output }
}
