// An operator's view of jobs. A whole id opens a job's answer, so these routes never give one.

import { ServeError } from '../../base/core/errors.js'
import { oneOf, type ValueType, wholeNumber } from '../../base/formats/values.js'
import type { Jobs } from '../../serving/jobs/jobs.js'
import { type Job, jobStatuses, shortIdOf } from '../../storage/job-store.js'
import { describeJob } from '../calls/job-routes.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { aboutJobList } from './about.js'

const usualLimit = 100
const limits = wholeNumber(1, 1000)
const statuses = oneOf(jobStatuses)

export function jobListRoutes(jobs: Jobs): Route[] {
  async function list(exchange: Exchange): Promise<void> {
    const limit = readQuery(exchange, 'limit', limits) ?? usualLimit
    const found = await jobs.recent(limit, readQuery(exchange, 'status', statuses))
    exchange.sendJson(200, { jobs: found.map(summarise) })
  }

  async function cancel(exchange: Exchange): Promise<void> {
    const shortId = exchange.param('shortId')
    const job = (await jobs.unfinished()).find((it) => shortIdOf(it.id) === shortId)
    if (job === undefined) {
      const detail = 'It may have finished. GET /jobs gives the shortId of each job.'
      throw new ServeError('JOB_NOT_FOUND', `No unfinished job has the shortId ${shortId}`, detail)
    }
    exchange.sendJson(200, summarise(await jobs.cancel(job.id)))
  }

  return [
    route('GET', '/jobs', aboutJobList.list, list),
    // DELETE /jobs/ID is the inference API's, which may share this port.
    route('PUT', '/jobs/:shortId/cancel', aboutJobList.cancel, cancel),
  ]
}

function summarise(job: Job): object {
  return { shortId: shortIdOf(job.id), ...describeJob(job), id: undefined }
}

function readQuery<Value>(
  { query }: Exchange,
  name: string,
  type: ValueType<Value>,
): Value | undefined {
  const text = query[name]
  const value = text === undefined ? undefined : type.parse(text)
  if (text === undefined || value !== undefined) return value
  throw new ServeError(
    'BAD_REQUEST',
    `${name} must be ${type.expected}, not ${JSON.stringify(text)}.`,
  )
}
