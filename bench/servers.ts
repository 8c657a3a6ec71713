import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, openSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { request } from 'undici'

export interface RunningServer {
  readonly url: string
  /** These two are empty for a server that is not ortserve. */
  readonly managementUrl: string
  readonly metricsUrl: string
  readonly pid: number
  log(): string
  stop(): Promise<void>
}

interface StartOptions {
  readonly usesGpus?: boolean
  readonly checkout?: string | undefined
  readonly env?: Readonly<Record<string, string>>
}

/** ortserve with its defaults: metrics on, and a log line per request, written to a file. */
export function startOrtserve(
  args: readonly string[],
  folder: string,
  { usesGpus = false, checkout, env }: StartOptions = {},
): Promise<RunningServer> {
  const settings = [
    ...['inference', 'management', 'metrics'].map((api) => `${api}_address=http://127.0.0.1:0`),
    ...['inference', 'management'].map((api) => `grpc_${api}_port=0`),
    // The baselines run on the CPU.
    ...(usesGpus ? [] : ['number_of_gpu=0']),
  ].flatMap((setting) => ['--set', setting])
  const cli = 'server/cli/main.js'
  const script = checkout ? pathToFileURL(join(checkout, 'dist', cli)).href : `../${cli}`
  return start(script, ['serve', ...args, ...settings], folder, env)
}

export function startEcho(folder: string): Promise<RunningServer> {
  return start('./echo-server.js', [], folder)
}

const stops: (() => Promise<void>)[] = []

export async function stopServers(): Promise<void> {
  await Promise.all(stops.map((stop) => stop()))
}

async function start(
  script: string,
  args: readonly string[],
  cwd: string,
  env?: StartOptions['env'],
): Promise<RunningServer> {
  const logFile = join(cwd, `server-${stops.length}.log`)
  const log = openSync(logFile, 'w')
  const path = fileURLToPath(new URL(script, import.meta.url))
  const child = spawn(process.execPath, [path, ...args], {
    cwd,
    env: { ...process.env, ...env },
    stdio: ['ignore', log, 'inherit'],
  })
  closeSync(log)
  const exited = once(child, 'exit')
  const stop = async (): Promise<void> => {
    child.kill()
    await exited
  }
  stops.push(stop)
  while (child.exitCode === null && child.signalCode === null) {
    const output = readFileSync(logFile, 'utf8')
    const urlOf = (api: string): string => new RegExp(`"${api}":"([^"]+)"`).exec(output)?.[1] ?? ''
    if (output.includes('"Ready."')) {
      const urls = {
        url: urlOf('inference'),
        managementUrl: urlOf('management'),
        metricsUrl: urlOf('metrics'),
      }
      return { ...urls, pid: child.pid ?? 0, log: () => readFileSync(logFile, 'utf8'), stop }
    }
    await delay(20)
  }
  throw new Error(`${script} ended before it was ready.`)
}

export async function call(method: string, url: string, body?: string): Promise<void> {
  const response = await request(url, { method, body })
  const text = await response.body.text()
  if (response.statusCode !== 200) throw new Error(`${method} ${url} gave ${text}`)
}
