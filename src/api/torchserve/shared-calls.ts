// What the register and scale calls of models and of workflows have in common.

import { type ModelValues, modelKeys } from '../../base/config/model-config.js'
import { badRequest } from '../../base/core/errors.js'
import type { SettingsChange } from '../../base/core/model-settings.js'
import { wholeNumber } from '../../base/formats/values.js'
import type { Update } from '../../control/management-service.js'
import type { Exchange } from '../http/exchange.js'
import type { Parameters } from './parameters.js'

/** What a call that changes something says. HTTP sends it as `status`, and gRPC as `msg`. */
export interface Report {
  readonly text: string
  /** False if the workers are still starting or stopping. */
  readonly isDone: boolean
}

export const processing: Report = { text: 'Processing worker updates...', isDone: false }

export function done(text: string): Report {
  return { text, isDone: true }
}

export async function sendReport(exchange: Exchange, report: Promise<Report>): Promise<void> {
  const { text, isDone } = await report
  exchange.sendJson(isDone ? 200 : 202, { status: text })
}

export function readSource(parameters: Parameters): { url: string; isSigned: boolean } {
  const url = parameters.text('url')
  if (url === undefined) throw badRequest('Parameter url is required.')
  return { url, isSigned: parameters.flag('s3_sse_kms', false) }
}

export function readTimeouts(parameters: Parameters): ModelValues {
  return {
    responseTimeout: parameters.read('response_timeout', modelKeys.responseTimeout),
    startupTimeout: parameters.read('startup_timeout', modelKeys.startupTimeout),
  }
}

/** `subject` completes "Workers scaled to 2 for ...". */
export async function scale(
  parameters: Parameters,
  subject: string,
  update: (change: SettingsChange) => Promise<Update>,
): Promise<Report> {
  const min = parameters.read('min_worker', modelKeys.minWorkers)
  const max = parameters.read('max_worker', wholeNumber(Number.NEGATIVE_INFINITY))
  const workers = { minWorkers: min ?? 1, maxWorkers: max ?? min ?? 1 }
  if (workers.maxWorkers < workers.minWorkers) {
    throw badRequest('max_worker cannot be less than min_worker.')
  }
  const settings = {
    batchSize: parameters.read('batch_size', modelKeys.batchSize),
    maxBatchDelayMs: parameters.read('max_batch_delay', modelKeys.maxBatchDelay),
    responseTimeoutSec: parameters.read('response_timeout', modelKeys.responseTimeout),
  }
  // A call that only changes settings must not scale to TorchServe's default of one worker.
  const keepsWorkers =
    (min ?? max) === undefined && Object.values(settings).some((it) => it !== undefined)
  const { applied } = await update(keepsWorkers ? settings : { ...settings, workers })
  if (!keepsWorkers && !parameters.flag('synchronous', false)) return processing
  await applied
  const what = keepsWorkers ? 'Settings updated' : `Workers scaled to ${workers.minWorkers}`
  return done(`${what} for ${subject}`)
}
