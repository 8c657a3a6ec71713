// Hands a spec to a server, and follows the deployment there.
import { readFile } from 'node:fs/promises'
import { basename, dirname, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { isRecord } from '../../base/core/records.js'
import type { DeploymentReport } from '../../control/deploy/report.js'
import { Endpoint, type Headers, type Response } from './endpoint.js'
import { describeFault, type Fault, faultOfConnection, faultOfResponse } from './faults.js'
import { printable, type StatusLine } from './status-line.js'

export interface DeployRequest {
  readonly file: string
  /** Of the management port. */
  readonly url: URL
  readonly headers: Headers
  readonly wait: boolean
}

const pollMs = 250
/** Long enough for a server to restart and load its models. */
const patienceMs = 300_000
const passingKinds = ['unreachable', 'broken', 'busy']

/** Resolves with the last report, which is of a running deployment only if it was not waited for. */
export async function deploy(
  request: DeployRequest,
  line: StatusLine,
  signal: AbortSignal,
): Promise<DeploymentReport> {
  const { file, headers } = request
  const spec = await readFile(file).catch((error: unknown) => {
    throw new ServeError('USAGE', `Cannot read ${file}: ${messageOf(error)}`)
  })
  const url = new URL(request.url)
  url.pathname = url.pathname.replace(/(\/deployments)?\/*$/, '/deployments')
  url.searchParams.set('file', basename(file))
  url.searchParams.set('base', dirname(resolve(file)))
  const endpoint = new Endpoint(url, headers)
  try {
    const first = await reportFrom(
      endpoint.post({ contentType: 'application/yaml', size: spec.length, open: () => spec }),
    )
    if ('kind' in first) throw refusal(first, endpoint)
    line.tell(printable(`Deployment ${first.id}: ${first.name}, version ${first.version}`))
    return request.wait ? await follow(first, endpoint, line, signal) : first
  } finally {
    line.clear()
    await endpoint.close()
  }
}

async function follow(
  first: DeploymentReport,
  endpoint: Endpoint,
  line: StatusLine,
  signal: AbortSignal,
): Promise<DeploymentReport> {
  const shown = new Set<string>()
  let [report, heardAt] = [first, performance.now()]
  for (;;) {
    for (const stage of report.stages) {
      if (stage.state === 'pending' || shown.has(stage.name)) continue
      const seconds = `${(stage.durationMs / 1000).toFixed(1)} s`
      const isBad = stage.state === 'failed' || stage.state === 'cancelled'
      const text = printable(
        `${stage.name.padEnd(9)}${stage.state.padEnd(10)}${seconds.padStart(8)}  ${isBad ? '' : (stage.summary ?? '')}`,
      )
      if (stage.state === 'running') line.update(text)
      else if (shown.add(stage.name)) line.tell(text.trimEnd())
    }
    if (report.status !== 'running') return report
    if (report.stages.every(({ state }) => state === 'pending'))
      line.update('Waiting for another deployment')
    await sleep(pollMs)
    const goesOn = `The deployment goes on. See it with GET /deployments/${first.id}, or cancel it with DELETE. While it runs, the same command follows it.`
    if (signal.aborted) throw new ServeError('CANCELLED', 'Stopped following', goesOn)
    const next = await reportFrom(endpoint.get(`${endpoint.url.pathname}/${first.id}`, 30_000))
    if (!('kind' in next)) [report, heardAt] = [next, performance.now()]
    else if (passingKinds.includes(next.kind) && performance.now() - heardAt < patienceMs)
      line.update('Waiting for the server, which resumes the deployment when it is back')
    else {
      const message = `Cannot follow the deployment: ${describeFault(next)}`
      throw new ServeError('CALL_FAILED', message, goesOn)
    }
  }
}

async function reportFrom(call: Promise<Response>): Promise<DeploymentReport | Fault> {
  try {
    const response = await call
    if (response.statusCode >= 300) return await faultOfResponse(response)
    const report: unknown = await response.body.json().catch(() => undefined)
    if (isRecord(report) && Array.isArray(report.stages)) return report as DeploymentReport
    return { kind: 'misdirected', status: 404, message: 'That is not a deployment' }
  } catch (error) {
    return faultOfConnection(error)
  }
}

function refusal(fault: Fault, endpoint: Endpoint): ServeError {
  const portAdvice =
    'Start a server with "ortserve serve --enable-model-api --disable-token-auth", or give its management port with --url.'
  const isElsewhere = fault.kind === 'unreachable' || fault.status === 404
  if (fault.kind === 'rejected') return new ServeError('BAD_REQUEST', fault.message)
  const message = `Cannot deploy at ${endpoint.name}: ${describeFault(fault)}`
  return new ServeError('CALL_FAILED', message, isElsewhere ? portAdvice : fault.advice)
}
