import type { Stage } from './stage.js'
import { modelNames } from './targets.js'
import { untilSolved } from './wait.js'

const gauges = [
  'ortserve_requests_pending',
  'ortserve_queue_depth',
  'ortserve_workflow_runs_pending',
  'ortserve_jobs',
]
const readers = 16

/** What must hold once the load has stopped. */
export async function audit({ server, operator, history, ledger, newCaller }: Stage) {
  // Every answer is fetched again, since the restarts after it must not have lost or changed it.
  const jobs = ledger.jobs.values()
  const reread = async (): Promise<void> => {
    const caller = newCaller()
    for (const { call } of jobs) await caller.collect(call)
    caller.connection.cut()
  }
  await Promise.all(Array.from({ length: readers }, reread))
  ledger.close()

  await untilSolved(async () => findPending(await operator.ask('metrics', 'GET', '/metrics')))
  await operator.ask('inference', 'GET', '/ping')
  await Promise.all(modelNames.map((name) => operator.untilWhole(name)))
  await server.stop('SIGTERM')
  await server.untilNoWorkerIsLeft()
  // It may be fewer, since kill -9 takes the log's last records with it.
  if (server.workersLost > history.workerLosses) {
    ledger.violate(`${server.workersLost} workers were lost, but ${history.workerLosses} killed.`)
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
