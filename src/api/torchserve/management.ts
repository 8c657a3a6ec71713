// TorchServe's management calls, with its parameters and its wording, for HTTP and gRPC.

import type { Cancel } from '../../base/core/clock.js'
import { badRequest } from '../../base/core/errors.js'
import {
  type ModelValues,
  maxWorkersPerModel,
  modelKeys,
  type SettingsChange,
} from '../../base/core/model-settings.js'
import { type ValueType, wholeNumber } from '../../base/core/values.js'
import type { ManagementService, Update } from '../../control/management-service.js'
import { describeModel } from './describe.js'

/** The response to a call that changes something. HTTP sends it as `status`, and gRPC as `msg`. */
export interface Report {
  readonly text: string
  /** False if the workers are still starting or stopping. */
  readonly isDone: boolean
}

const processing: Report = { text: 'Processing worker updates...', isDone: false }
const done = (text: string): Report => ({ text, isDone: true })
const runtimes = ['python', 'python3', 'lsp']
const maxPageSize = 100

export const noModelName = 'Parameter model_name is required.'

export class ModelManagement {
  constructor(private readonly service: ManagementService) {}

  async register(parameters: Parameters): Promise<Report> {
    const source = parameters.source()
    const runtime = parameters.text('runtime')
    if (runtime && !runtimes.includes(runtime.toLowerCase()))
      throw badRequest(`Invalid RuntimeType value: ${runtime}`)
    const workers = parameters.read('initial_workers', wholeNumber(-Infinity, maxWorkersPerModel))
    const isAsync = !parameters.flag('synchronous', true)
    const request = {
      ...source,
      name: parameters.text('model_name') || undefined,
      handler: parameters.text('handler') || undefined,
      registration: {
        minWorkers: workers === undefined ? undefined : Math.max(0, workers),
        batchSize: parameters.read('batch_size', modelKeys.batchSize),
        maxBatchDelay: parameters.read('max_batch_delay', modelKeys.maxBatchDelay),
        ...parameters.timeouts(),
      },
    }
    const { status, live } = await this.service.register(request, { isAsync })
    const { name, version, minWorkers } = status
    if (minWorkers > 0 && isAsync) return processing
    await live
    const advice = minWorkers === 0 ? '. Use scale workers API to add workers for the model.' : ''
    return done(
      `Model "${name}" Version: ${version} registered with ${minWorkers} initial workers${advice}`,
    )
  }

  scale(name: string, version: string | undefined, parameters: Parameters): Promise<Report> {
    const subject = `model: ${name}${version === undefined ? '' : `, version: ${version}`}`
    return scale(parameters, subject, (change) => this.service.update(name, version, change))
  }

  list(query: Readonly<Record<string, unknown>>): object {
    const { nextPageToken, items } = pageOf(query, this.service.list())
    const models = items.map(({ name, url }) => ({ modelName: name, modelUrl: url }))
    return { nextPageToken, models }
  }

  /** With a `client` who waits for that, the handler is asked too, unless the version is `all`. */
  async describe(
    name: string,
    version: string | undefined,
    client: { readonly id: string; onClose(callback: Cancel): void } | undefined,
  ): Promise<object[]> {
    const metadata =
      client === undefined || version === 'all'
        ? undefined
        : await this.service.handlerMetadata(name, version, client.id, (it) => client.onClose(it))
    return this.service.describe(name, version).map((status) => describeModel(status, metadata))
  }

  async setDefault(name: string, version: string): Promise<Report> {
    await this.service.setDefault(name, version)
    return done(`Default version successfully updated for model "${name}" to "${version}"`)
  }

  async unregister(name: string, version: string | undefined): Promise<Report> {
    this.service.requireModelApi()
    await this.service.unregister(name, version)
    return done(`Model "${name}" unregistered`)
  }
}

/** For a model or a workflow. `subject` completes "Workers scaled to 2 for ...". */
export async function scale(
  parameters: Parameters,
  subject: string,
  update: (change: SettingsChange) => Promise<Update>,
): Promise<Report> {
  const min = parameters.read('min_worker', modelKeys.minWorkers)
  const max = parameters.read('max_worker', wholeNumber(-Infinity))
  const workers = { minWorkers: min ?? 1, maxWorkers: max ?? min ?? 1 }
  if (workers.maxWorkers < workers.minWorkers)
    throw badRequest('max_worker cannot be less than min_worker.')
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

/** As in TorchServe, a last page that is exactly full still has a token. */
export function pageOf<Item>(query: Readonly<Record<string, unknown>>, all: readonly Item[]) {
  const offset = wholeNumber(0).parse(query.next_page_token) ?? 0
  const end = offset + Math.min(wholeNumber(0).parse(query.limit) ?? maxPageSize, maxPageSize)
  return {
    nextPageToken: end <= all.length ? String(end) : undefined,
    items: all.slice(offset, end),
  }
}

/** The parameters of a management call. A setting is applied or rejected, never dropped. */
export class Parameters {
  constructor(private readonly given: Readonly<Record<string, unknown>>) {}

  /** Undefined if it is absent or empty. */
  read<Value>(name: string, type: ValueType<Value>): Value | undefined {
    const raw = this.given[name] ?? ''
    if (raw === '') return undefined
    const value = type.parse(raw)
    if (value !== undefined) return value
    throw badRequest(`Parameter ${name} must be ${type.expected}, not ${JSON.stringify(raw)}.`)
  }

  /** Empty text is kept. */
  text(name: string): string | undefined {
    const raw = this.given[name]
    if (raw === undefined || raw === null) return undefined
    if (typeof raw !== 'object') return String(raw)
    throw badRequest(`Parameter ${name} must be text, not a list or an object.`)
  }

  /** As in TorchServe, only `true` is true. */
  flag(name: string, fallback: boolean): boolean {
    return (this.text(name)?.toLowerCase() ?? String(fallback)) === 'true'
  }

  source(): { url: string; isSigned: boolean } {
    const url = this.text('url')
    if (url === undefined) throw badRequest('Parameter url is required.')
    return { url, isSigned: this.flag('s3_sse_kms', false) }
  }

  timeouts(): ModelValues {
    return {
      responseTimeout: this.read('response_timeout', modelKeys.responseTimeout),
      startupTimeout: this.read('startup_timeout', modelKeys.startupTimeout),
    }
  }
}
