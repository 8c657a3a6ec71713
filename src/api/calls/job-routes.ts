import { throwIf } from '../../base/core/errors.js'
import type { Jobs } from '../../serving/jobs/jobs.js'
import type { Job } from '../../storage/job-store.js'
import { watchForReset } from '../http/delivery.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { aboutJobs } from './about.js'
import { sendOutcome, toHundredths } from './answer.js'
import { readPreferences } from './prefer.js'

/** A wait may last for hours, so it must find this much free, and leaves it to other requests. */
const spareBytes = 256 * 1024

export function jobRoutes(jobs: Jobs): Route[] {
  const idOf = (exchange: Exchange): string => exchange.param('id') ?? ''
  return [
    route('GET', '/jobs/:id', aboutJobs.status, async (exchange) =>
      exchange.sendJson(200, describeJob(await jobs.get(idOf(exchange)))),
    ),
    route('DELETE', '/jobs/:id', aboutJobs.cancel, async (exchange) => {
      const job = await jobs.cancel(idOf(exchange))
      if (job.status === 'cancelled') markOnDelivery(exchange, jobs, job.id)
      exchange.sendJson(200, describeJob(job))
    }),
    route('GET', '/jobs/:id/result', aboutJobs.result, async (exchange) => {
      const { waitMs } = readPreferences(exchange.raw.headers.prefer)
      const unfinished = await sendResult(exchange, jobs, idOf(exchange), waitMs)
      if (unfinished !== undefined) sendAccepted(exchange, unfinished)
    }),
  ]
}

/** Sends the job's answer if it has one within `waitMs`. Otherwise it gives the job back. */
export async function sendResult(
  exchange: Exchange,
  jobs: Jobs,
  id: string,
  waitMs: number,
): Promise<Job | undefined> {
  const { job, response } = await jobs.result(id, waitMs, (giveUp) => {
    throwIf(exchange.reservation.reserve('overhead', spareBytes))
    exchange.reservation.release('overhead', spareBytes)
    exchange.onClose(giveUp)
  })
  exchange.addHeader('x-job-id', id)
  exchange.jobId = id
  if (response === undefined) return job
  exchange.modelVersion = response.version
  jobs.noteDelivery(job, response, exchange.id)
  markOnDelivery(exchange, jobs, id)
  sendOutcome(exchange, response.outcome, response.timing)
  return undefined
}

function markOnDelivery(exchange: Exchange, jobs: Jobs, id: string): void {
  const { socket } = exchange.raw
  // After a FIN, nothing tells a client that reads on from one that has gone.
  if (socket.readableEnded) return
  exchange.onClose(() => {
    if (exchange.sentAt === undefined || socket.errored || exchange.wasRefused) return
    jobs.markFetched(id, true)
    // A client that closes with some of the answer unread resets the connection.
    watchForReset(socket, () => jobs.markFetched(id, false))
  })
}

export function sendAccepted(exchange: Exchange, { id, status }: Job): void {
  exchange.addHeader('location', `/jobs/${id}`)
  exchange.jobId = id
  exchange.sendJson(202, { id, status })
}

export function describeJob({ id, status, target, nodes, createdAt, finishedAt }: Job): object {
  return {
    id,
    status,
    [target.kind]: target.name,
    version: target.version,
    createdAt: new Date(createdAt),
    finishedAt: finishedAt === undefined ? undefined : new Date(finishedAt),
    nodes: nodes.map(({ name, state, attempts, ms }) => ({
      name,
      state,
      attempts,
      durationMs: toHundredths(ms),
    })),
  }
}
