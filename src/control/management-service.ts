import { type Cancel, within } from '../base/core/clock.js'
import {
  errorFrom,
  isUnavailable,
  ServeError,
  workersFailed,
  wrongMethod,
} from '../base/core/errors.js'
import { buffered, type FinalOutcome } from '../base/core/inference.js'
import type { SettingsChange } from '../base/core/model-settings.js'
import type { ModelStatus, ModelVersion } from '../base/core/servable.js'
import { jsonObjectIn } from '../base/formats/body.js'
import type { Workflow } from '../serving/workflows/workflow.js'
import { type Named, type ServingRecord, workflowVersion } from '../storage/serving-record.js'
import { findListed, listedVersions, withDefault } from './edits.js'
import type { LoadRequest } from './prepare.js'
import type { WorkflowLoadRequest } from './prepare-workflow.js'
import type { ControlContext, RegisterOptions } from './registrar.js'

export interface ManagementOptions extends ControlContext {
  readonly isModelApiEnabled: boolean
  readonly unregisterTimeoutMs: number
}

/** A scale call that is on record. `applied` has been logged, so a client need not wait for it. */
export interface Update {
  readonly applied: Promise<void>
}

export const modelNamed = (name: string): Named => ({ kind: 'model', name })
const workflowNamed = (name: string): Named => ({ kind: 'workflow', name })

/** Each management operation on models and workflows, once for every protocol. */
export class ManagementService {
  constructor(private readonly options: ManagementOptions) {}

  requireModelApi(): void {
    if (this.options.isModelApiEnabled) return
    const detail =
      'Registering and unregistering are off. Start the server with --enable-model-api.'
    throw errorFrom({ ...wrongMethod, code: 'MODEL_API_DISABLED', detail })
  }

  /** Resolves once it has its name. `live` has been logged, so a client need not wait for it. */
  async register(
    request: LoadRequest,
    options: RegisterOptions,
  ): Promise<{ status: ModelStatus; live: Promise<void> }> {
    const { entry, live } = await this.options.registrar.register('model', request, options)
    return { status: entry.servable.first.status(), live }
  }

  /** Resolves with the workflow's name once it is warm. */
  async registerWorkflow(request: WorkflowLoadRequest): Promise<string> {
    const { name, live } = await this.options.registrar.register('workflow', request, {
      mayReplace: request.mayReplace,
    })
    await live
    return name
  }

  /** As in TorchServe, without the function nodes of workflows. */
  list(): ModelStatus[] {
    const statuses = this.options.registry.defaults().map((servable) => servable.status())
    return statuses.filter(({ functionName }) => functionName === undefined)
  }

  listWorkflows(): Workflow[] {
    return this.options.workflowRegistry.list()
  }

  /** `all` gives every version, and no version gives the default. */
  describe(name: string, version: string | undefined): ModelStatus[] {
    const { registry } = this.options
    const servables = version === 'all' ? registry.versionsOf(name) : [registry.get(name, version)]
    return servables.map((servable) => servable.status())
  }

  describeWorkflow(name: string): Workflow {
    return this.options.workflowRegistry.get(name)
  }

  /** What a model's handler says of itself. `onLeave` is given the function that gives up the wait. */
  async handlerMetadata(
    name: string,
    version: string | undefined,
    requestId: string,
    onLeave: (giveUp: Cancel) => void,
  ): Promise<object> {
    const lease = this.options.registry.acquire(name, version)
    try {
      return await customizedMetadata(lease.servable, requestId, onLeave)
    } finally {
      lease.release()
    }
  }

  async update(name: string, version: string | undefined, change: SettingsChange): Promise<Update> {
    const { registrar, registry } = this.options
    const owner = registry.ownerOf(name)
    if (owner !== undefined) registry.get(name, version)
    const { applied } = await (owner === undefined
      ? registrar.change(modelNamed(name), version, change)
      : registrar.change(workflowNamed(owner), undefined, change, [
          name.slice(`${owner}__`.length),
        ]))
    // As in TorchServe, the message has the version as the client gave it.
    const told = applied.catch((error: unknown) => {
      const isLoad = error instanceof ServeError && error.code === 'LOAD_FAILED'
      throw isLoad ? workersFailed(name, version, error.detail) : error
    })
    told.catch(() => {})
    return { applied: told }
  }

  /** Changes each model that the workflow owns. */
  updateWorkflow(name: string, change: SettingsChange): Promise<Update> {
    return this.options.registrar.change(workflowNamed(name), undefined, change)
  }

  async setDefault(name: string, version: string): Promise<void> {
    const { registrar, records, loggerFor } = this.options
    const named = modelNamed(name)
    await registrar.requireWarm(named, version)
    // A workflow's node has only the one.
    if (this.options.registry.ownerOf(name) !== undefined) return
    await records.edit(named, (record) => withDefault(record, findListed(record, version).version))
    loggerFor(named, version).info('Now the default version.')
  }

  /** `all` is every version. Resolves once its accepted requests and jobs have finished, and it is gone. */
  unregister(name: string, version: string | undefined | { readonly all: true }): Promise<void> {
    return this.#unregister(modelNamed(name), (record) => {
      const numbers =
        typeof version === 'object'
          ? listedVersions(record).map((it) => it.version)
          : [findListed(record, version).version]
      this.requireRemovable(record, numbers)
      return numbers
    })
  }

  unregisterWorkflow(name: string): Promise<void> {
    return this.#unregister(workflowNamed(name), (record) => [
      findListed(record, workflowVersion).version,
    ])
  }

  /** Throws if a workflow needs one of these versions, or if the default would go before the others. */
  requireRemovable(record: ServingRecord, numbers: readonly string[]): void {
    const { name, defaultVersion = '' } = record
    const isLast =
      numbers.length > 0 && listedVersions(record).every(({ version }) => numbers.includes(version))
    const user = this.listWorkflows().find(({ files }) =>
      files.spec.nodes.some(
        ({ source }) =>
          source.kind === 'registered' &&
          source.name === name &&
          (isLast || numbers.includes(source.version ?? '')),
      ),
    )
    if (user !== undefined)
      throw new ServeError(
        'CONFLICT',
        `Model ${name} is in use by workflow ${user.name}`,
        'Unregister the workflow first.',
      )
    if (isLast || !numbers.includes(defaultVersion)) return
    throw new ServeError(
      'DEFAULT_VERSION_IN_USE',
      `Cannot remove default version for model ${name}`,
      'Make another version the default first, with PUT /models/NAME/VERSION/set-default.',
    )
  }

  async #unregister(named: Named, pick: (record: ServingRecord) => string[]): Promise<void> {
    const { registrar, clock, unregisterTimeoutMs } = this.options
    const { gone } = await registrar.unregister(named, pick)
    const detail =
      'It takes no more requests, and will be unloaded once those it accepted have finished.'
    const late = (): Error =>
      new ServeError('CLEANUP_TIMEOUT', `Timed out while cleaning resources: ${named.name}`, detail)
    await within(clock, unregisterTimeoutMs, gone, late)
  }
}

/** A Python handler is asked through the queue, as in TorchServe. Any other has declared it at load. */
async function customizedMetadata(
  servable: ModelVersion,
  id: string,
  onLeave: (giveUp: Cancel) => void,
): Promise<object> {
  const { isPython, handlerSettings = {} } = servable.status()
  if (!isPython) return handlerSettings
  const request = { id, headers: {}, body: new Uint8Array(), inputs: {} }
  const ending = await new Promise<FinalOutcome>((end) =>
    onLeave(servable.infer({ ...request, intent: 'describe' }, buffered(end))),
  )
  if (ending.kind === 'done') return jsonObjectIn(ending.payload) ?? {}
  const { failure } = ending
  if (!isUnavailable(failure)) throw errorFrom(failure)
  const message = `Model "${servable.name}" has no worker to serve describe request. Please use scale workers API to add workers.`
  throw errorFrom({ ...failure, message })
}
