// `ortserve deploy`: submits a spec to a server, and follows the deployment there.
import { readFile } from 'node:fs/promises'
import { basename, dirname, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Command } from 'commander'
import { isRecord } from '../base/core/collections.js'
import { messageOf, ServeError } from '../base/core/errors.js'
import type { DeploymentReport } from '../control/deploy/record.js'
import type { Endpoint, Response } from './client/endpoint.js'
import type { RequestError } from './client/request-error.js'
import { type HeaderFlags, headerOption } from './flags.js'
import { untilInterrupted } from './signals.js'
import { printable, StatusLine } from './status-line.js'

const help = `
The server does the work, and needs --enable-model-api. It exits with 1 if the deployment is
rolled back. Run the same command again to follow one that is in progress.

Example, with this in minilm.yaml:
  name: minilm
  source: hf://Xenova/all-MiniLM-L6-v2
  samples: [A cat sat on the mat., Stocks fell on Monday.]

  ortserve deploy minilm.yaml`

export function addDeployCommand(program: Command): void {
  program
    .command('deploy')
    .description('take a model from its source to live traffic, and check it on the way')
    .argument('<file>', "the deployment's YAML")
    .option('--url <url>', "the server's management port", 'http://127.0.0.1:8081')
    .addOption(headerOption())
    .option('--no-wait', 'return once the server has accepted it')
    .option('--json', "print the deployment's record, and the progress to stderr")
    .addHelpText('after', help)
    .action(deploy)
}

interface Flags extends HeaderFlags {
  readonly url: string
  readonly wait: boolean
  readonly json?: true
}

async function deploy(file: string, flags: Flags): Promise<void> {
  const { Endpoint } = await import('./client/endpoint.js')
  const endpoint = new Endpoint(flags.url, flags)
  const line = new StatusLine(flags.json ? process.stderr : process.stdout)
  const report = await untilInterrupted(async (signal) => {
    const first = await submit(file, endpoint)
    line.print(printable(`Deployment ${first.id}: ${first.name}, version ${first.version}`))
    return flags.wait ? follow(first, endpoint, line, signal) : first
  }).finally(() => {
    line.clear()
    return endpoint.close()
  })
  if (flags.json) process.stdout.write(`${JSON.stringify(report, null, 2)}\n`)
  if (report.error === undefined) return
  const message = printable(`Version ${report.version} is rolled back. ${report.error}`)
  throw new ServeError('LOAD_FAILED', message)
}

const portAdvice =
  'Start a server with "ortserve serve --enable-model-api --disable-token-auth", or give its management port with --url.'

async function submit(file: string, endpoint: Endpoint): Promise<DeploymentReport> {
  const spec = await readFile(file).catch((error: unknown) => {
    throw new ServeError('USAGE', `Cannot read ${file}: ${messageOf(error)}`)
  })
  const { url } = endpoint
  url.pathname = url.pathname.replace(/(\/deployments)?\/*$/, '/deployments')
  url.searchParams.set('file', basename(file))
  url.searchParams.set('base', dirname(resolve(file)))
  const payload = { contentType: 'application/yaml', size: spec.length, open: () => spec }
  return endpoint.post(payload, readReport).catch((error: RequestError) => {
    if (error.kind === 'rejected') throw new ServeError('BAD_REQUEST', error.message)
    const advice = error.kind === 'unreachable' || error.status === 404 ? portAdvice : error.advice
    throw new ServeError(
      'CALL_FAILED',
      `Cannot deploy at ${endpoint.name}: ${error.summary}`,
      advice,
    )
  })
}

const pollMs = 250
/** Long enough for a server to restart and load its models. */
const maxOutageMs = 300_000

/** Polls until the deployment is over, and resolves with its last report. */
async function follow(
  report: DeploymentReport,
  endpoint: Endpoint,
  line: StatusLine,
  signal: AbortSignal,
): Promise<DeploymentReport> {
  const advice = `The deployment goes on. See it with GET /deployments/${report.id}, or cancel it with DELETE. While it runs, the same command follows it.`
  const printed = new Set<string>()
  for (let respondedAt = performance.now(); ; ) {
    for (const { name, state, durationMs, summary = '' } of report.stages) {
      if (state === 'pending' || printed.has(name)) continue
      const seconds = `${(durationMs / 1000).toFixed(1)} s`.padStart(8)
      // The cause of a failure is printed at the end, as the command's error.
      const shown = state === 'failed' || state === 'cancelled' ? '' : summary
      const text = printable(`${name.padEnd(9)}${state.padEnd(10)}${seconds}  ${shown}`)
      if (state === 'running') line.update(text)
      else if (printed.add(name)) line.print(text.trimEnd())
    }
    if (report.status !== 'running') return report
    if (report.stages.every(({ state }) => state === 'pending'))
      line.update('Waiting for another deployment')
    await sleep(pollMs)
    if (signal.aborted) throw new ServeError('CANCELLED', 'Stopped following', advice)
    try {
      report = await endpoint.get(`${endpoint.url.pathname}/${report.id}`, 30_000, readReport)
      respondedAt = performance.now()
    } catch (error) {
      const { kind, summary } = error as RequestError
      const isTransient = ['unreachable', 'broken', 'busy'].includes(kind)
      if (!isTransient || performance.now() - respondedAt >= maxOutageMs)
        throw new ServeError('CALL_FAILED', `Cannot follow the deployment: ${summary}`, advice)
      line.update('Waiting for the server, which resumes the deployment when it is back')
    }
  }
}

async function readReport({ body }: Response): Promise<DeploymentReport> {
  const report: unknown = await body.json().catch(() => undefined)
  if (isRecord(report) && Array.isArray(report.stages)) return report as DeploymentReport
  const { RequestError } = await import('./client/request-error.js')
  throw new RequestError('misconfigured', 'That is not a deployment', undefined, 404)
}
