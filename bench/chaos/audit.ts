import type { ChaosContext } from './context.js'
import { modelNames } from './targets.js'
import { untilSolved } from './wait.js'

const gauges = [
  'ortserve_requests_pending',
  'ortserve_queue_depth',
  'ortserve_workflow_runs_pending',
  'ortserve_jobs',
]
const readers = 16

/** The restarts since a result was fetched must not have lost or changed it. */
export async function fetchAgain({ callLog, newClient }: ChaosContext): Promise<void> {
  const jobs = [...callLog.jobs.values()]
    .filter((job) => job.result !== undefined && !callLog.mayBeGone(job))
    .values()
  const read = async (): Promise<void> => {
    const client = newClient()
    for (const { call } of jobs) await client.collect(call)
    client.connection.cut()
  }
  await Promise.all(Array.from({ length: readers }, read))
}

/** What must hold once the load has stopped. */
export async function audit(context: ChaosContext): Promise<void> {
  const { server, operator, history, callLog } = context
  await fetchAgain(context)
  callLog.close()

  await untilSolved(async () => findPending(await operator.ask('metrics', '/metrics')))
  await operator.ask('inference', '/ping')
  await operator.checkAll()
  await Promise.all(modelNames.map((name) => operator.untilWhole(name)))
  await server.stop('SIGTERM')
  await server.untilNoWorkerIsLeft()
  // It may be fewer, since kill -9 takes the log's last records with it.
  if (server.workersLost > history.workerLosses) {
    callLog.violate(`${server.workersLost} workers were lost, but ${history.workerLosses} killed.`)
  }
}

export function findPending(metrics: string): string | undefined {
  for (const gauge of gauges) {
    const series = metrics.split('\n').filter((line) => line.startsWith(`${gauge}{`))
    if (series.length === 0) return `the metrics have no ${gauge}.`
    const stuck = series.find((line) => !line.endsWith(' 0'))
    if (stuck !== undefined) return `the server still counts ${stuck}.`
  }
  return undefined
}
