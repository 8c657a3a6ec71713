// The command line of `torchserve`: --start, --stop and --version.

import { fork } from 'node:child_process'
import { existsSync, rmSync } from 'node:fs'
import { setTimeout as delay } from 'node:timers/promises'
import { Command, Option } from 'commander'
import type { ServerConfig } from '../../base/config/server-config.js'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import { isFolderSync } from '../../base/system/files.js'
import { inspectProcess } from '../../base/system/processes.js'
import {
  addConfigFlags,
  type ConfigFlags,
  isNamedTorchServe,
  loadConfig,
  missingStore,
  namedConfigFile,
} from '../config-flags.js'
import { runServer } from '../serve.js'
import { onStopSignal } from '../signals.js'
import {
  claimPidFile,
  findServer,
  removePidFile,
  requireNoServer,
  StartError,
  serverClass,
} from './pid-file.js'

interface Flags extends ConfigFlags {
  readonly foreground?: boolean
  /** Set in the process that a start in the background leaves. */
  readonly detachedAs?: string
  readonly stop?: boolean
  readonly version?: boolean
}

export const torchServeHelp = `
It also takes the command line of torchserve; see "ortserve --start --help":
  ortserve --start --model-store models --models all
  ortserve --stop`

const examples = `
Examples:
  $0 --start --ts-config config.properties
  $0 --start --foreground --model-store models --models a.mar b=other.mar
  $0 --stop`

export function isTorchServeCall([first]: readonly string[]): boolean {
  if (first === undefined || ['-h', '--help'].includes(first)) return isNamedTorchServe()
  return first.startsWith('-')
}

export async function runAsTorchServe(args: readonly string[], version: string): Promise<void> {
  const command = describeCommand(isNamedTorchServe() ? 'torchserve' : 'ortserve')
  const expanded = args.map((arg) => expandFlag(arg, command))
  const flags = command.parse(expanded, { from: 'user' }).opts<Flags>()
  try {
    if (flags.version) printVersion(version)
    else if (flags.stop) await stop()
    else await start(flags, expanded)
  } catch (error) {
    if (!(error instanceof StartError)) throw error
    say(error.message)
    process.exitCode = 1
  }
}

function describeCommand(name: string): Command {
  const command = new Command(name)
    .description('Start or stop the server, with the flags of torchserve')
    .addOption(
      new Option('--start', 'start in the background (the default)').conflicts(['stop', 'version']),
    )
    .addOption(
      new Option('--stop', 'finish the accepted requests, and stop').conflicts(['version']),
    )
    .option('--foreground', 'stay in the foreground')
    .option('-v, --version', 'print the version')
    .addOption(new Option('--detached-as <name>').hideHelp())
  return addConfigFlags(command)
    .addHelpText('after', examples.replaceAll('$0', name))
    .exitOverride()
}

/** Python's parser takes any unambiguous prefix of a flag, as in `--disable-token`. */
function expandFlag(arg: string, { options }: Command): string {
  const [, typed, value = ''] = /^(--[^=]+)(=.*)?$/s.exec(arg) ?? []
  if (typed === undefined) return arg
  const matches = options.filter(({ long, short }) =>
    [long, short].some((flag) => flag?.startsWith(typed)),
  )
  return matches.length === 1 ? `${matches[0]?.long}${value}` : arg
}

function printVersion(version: string): void {
  // Scripts choose their flags by TorchServe's line.
  say(isNamedTorchServe() ? 'TorchServe Version is 0.12.0' : `ortserve ${version}`)
  if (isNamedTorchServe()) process.stderr.write(`This is ortserve ${version}, in its place.\n`)
}

async function start(flags: Flags, args: readonly string[]): Promise<void> {
  await requireNoServer()
  checkPaths(flags)
  if (!flags.foreground && flags.detachedAs === undefined) return startInBackground(args)

  process.env.LOG_LOCATION ||= 'logs'
  process.once('exit', await claimPidFile())
  const load = () => loadConfig(flags).then(requireStore)
  await runServer(load, {}, ({ keyFile }) => {
    if (keyFile !== undefined) process.once('exit', () => rmSync(keyFile, { force: true }))
    process.stdout.write('Model server started.\n', () => {
      // The process that started this one may have gone.
      if (flags.detachedAs !== undefined && process.connected) process.send?.('ready', () => {})
    })
  })
}

function checkPaths(flags: ConfigFlags): void {
  const { TEMP } = process.env
  if (TEMP && !isFolderSync(TEMP))
    throw new StartError(`Invalid temp directory: ${TEMP}, please check TEMP environment variable.`)
  const file = namedConfigFile(flags)
  if (file && !existsSync(file)) throw new StartError(`--ts-config file not found: ${file}`)
  const missing = missingStore(flags)
  if (missing !== undefined) throw new StartError(missing)
}

function requireStore(config: ServerConfig): ServerConfig {
  const { model_store: modelStore } = config
  const problem =
    modelStore === undefined
      ? 'Missing mandatory parameter --model-store'
      : missingStore({ modelStore })
  if (problem !== undefined) throw new StartError(problem)
  return config
}

const stopTimeoutMs = 60_000
const pollMs = 25

/** Waits for the server's end, so that a start which follows finds its ports free. */
async function stop(): Promise<void> {
  const server = await findServer()
  if (server === undefined) return say('TorchServe is not currently running.')
  const { pid, birth, isJvm } = server
  try {
    process.kill(pid, 'SIGTERM')
  } catch (error) {
    if (systemCodeOf(error) !== 'ESRCH') {
      const detail = `${messageOf(error)}. Run this as the user who started it.`
      throw new ServeError('FORBIDDEN', `Cannot stop process ${pid}`, detail)
    }
  }
  // Our server removes its own.
  if (isJvm) rmSync('key_file.json', { force: true })
  const deadline = performance.now() + stopTimeoutMs
  while ((await inspectProcess(pid))?.birth === birth) {
    if (performance.now() > deadline) {
      say('Stopping TorchServe took too long.')
      return say(`Process ${pid} is still finishing accepted requests. Another --stop ends it now.`)
    }
    await delay(pollMs)
  }
  removePidFile(pid)
  say('TorchServe has stopped.')
}

function say(line: string): void {
  process.stdout.write(`${line}\n`)
}

/** Less than the 90 s that systemd gives a start. */
const startTimeoutMs = 60_000

/**
 * Runs this command again in a session of its own, with the same output, as TorchServe's JVM has.
 * Returns once that server is ready or has failed, or when it has loaded for too long to wait.
 */
async function startInBackground(args: readonly string[]): Promise<void> {
  // Tools that look for TorchServe's process, its own --stop among them, go by this argument.
  const server = fork(process.argv[1] ?? '', ['--detached-as', serverClass, ...args], {
    detached: true,
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  })
  const stopForwarding = onStopSignal(() => server.kill('SIGTERM'))
  let timer: NodeJS.Timeout | undefined
  const outcome = await new Promise<'ready' | 'slow' | number | NodeJS.Signals>((done, fail) => {
    server.once('message', () => done('ready'))
    server.once('exit', (code, signal) => done(signal ?? code ?? 1))
    server.once('error', fail)
    timer = setTimeout(done, startTimeoutMs, 'slow')
  }).finally(() => {
    clearTimeout(timer)
    stopForwarding()
    if (server.connected) server.disconnect()
    server.unref()
  })

  if (outcome === 'ready') return
  if (outcome === 'slow') {
    say(`Process ${server.pid} is still loading. /ping tells when it is ready.`)
  } else if (typeof outcome === 'number' && outcome !== 0) {
    // The server has said why.
    process.exitCode = outcome
  } else {
    const how = outcome === 0 ? 'was stopped' : `died of ${outcome}`
    const hint = outcome === 'SIGKILL' ? 'The machine may have run out of memory.' : undefined
    throw new ServeError('LOAD_FAILED', `The server ${how} before it was ready.`, hint)
  }
}
