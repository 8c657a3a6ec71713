import { modelKeys, mostWorkers } from '../../base/config/model-config.js'
import type { Cancel } from '../../base/core/clock.js'
import { badRequest } from '../../base/core/errors.js'
import { wholeNumber } from '../../base/formats/values.js'
import type { ManagementService } from '../../control/management-service.js'
import { describeModel } from './describe.js'
import { pageOf } from './paging.js'
import type { Parameters } from './parameters.js'
import { done, processing, type Report, readSource, readTimeouts, scale } from './shared-calls.js'

/** Who waits for a handler to describe itself. */
export interface Client {
  readonly id: string
  onClose(listener: Cancel): void
}

const runtimes = ['python', 'python3', 'lsp']

/** TorchServe's management calls on models, with its parameters and words, for HTTP and gRPC. */
export class ModelCalls {
  constructor(private readonly service: ManagementService) {}

  async register(parameters: Parameters): Promise<Report> {
    const source = readSource(parameters)
    const runtime = parameters.text('runtime')
    if (runtime && !runtimes.includes(runtime.toLowerCase())) {
      throw badRequest(`Invalid RuntimeType value: ${runtime}`)
    }
    const workers = parameters.read(
      'initial_workers',
      wholeNumber(Number.NEGATIVE_INFINITY, mostWorkers),
    )
    const isAsync = !parameters.flag('synchronous', true)
    const order = {
      ...source,
      name: parameters.text('model_name') || undefined,
      handler: parameters.text('handler') || undefined,
      registration: {
        minWorkers: workers === undefined ? undefined : Math.max(0, workers),
        batchSize: parameters.read('batch_size', modelKeys.batchSize),
        maxBatchDelay: parameters.read('max_batch_delay', modelKeys.maxBatchDelay),
        ...readTimeouts(parameters),
      },
    }
    const { status, live } = await this.service.register(order, { isAsync })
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

  /** With a `customizedFor`, the handler is asked too, unless the version is `all`. */
  async describe(
    name: string,
    version: string | undefined,
    customizedFor: Client | undefined,
  ): Promise<object[]> {
    const metadata =
      customizedFor === undefined || version === 'all'
        ? undefined
        : await this.service.handlerMetadata(name, version, customizedFor.id, (giveUp) =>
            customizedFor.onClose(giveUp),
          )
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
