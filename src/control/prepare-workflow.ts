// Takes a workflow from its source to where its workers could start.
import { randomUUID } from 'node:crypto'
import { relative } from 'node:path'
import { explain, messageOf, ServeError } from '../base/core/errors.js'
import type { Logger } from '../base/core/logger.js'
import type { ModelPackage } from '../base/core/model-package.js'
import type { ModelValues } from '../base/core/model-settings.js'
import type { PreparedModel } from '../base/core/servable.js'
import type { NodeSpec, WorkflowPackage, WorkflowSources } from '../base/core/workflow-package.js'
import {
  type ModelGroup,
  registrationFailed,
  Workflow,
  type WorkflowOptions,
} from '../serving/workflows/workflow.js'
import { workflowVersion } from '../storage/serving-record.js'
import { announcer, checkName, type LoadRequest, type PrepareModel } from './prepare.js'

/** Its `registration` holds only timeouts, and `saved` is for each node. */
export interface WorkflowLoadRequest
  extends Pick<
    LoadRequest,
    'url' | 'name' | 'registration' | 'saved' | 'isSigned' | 'storedAs' | 'onOpened' | 'signal'
  > {
  readonly mayReplace?: boolean | undefined
}

/** A workflow that has been checked, with all of its models, but holds no name or thread yet. */
export interface PreparedWorkflow {
  readonly name: string
  readonly models: readonly PreparedModel[]
  /** Call either this or `discard`, once. */
  create(group: ModelGroup): Workflow
  discard(): Promise<void>
}

interface PrepareWorkflowOptions extends WorkflowOptions {
  readonly sources: WorkflowSources
  readonly prepareModel: PrepareModel
  readonly signal: AbortSignal
  /** Throws unless it is registered. One that does not load just now must not keep the server from starting. */
  requireModel(name: string, version: string | undefined): void
  loggerFor(workflow: string): Logger
}

/** Fetches and checks a workflow and all of its models. On failure, nothing is left. */
export type PrepareWorkflow = (request: WorkflowLoadRequest) => Promise<PreparedWorkflow>

const torchServeDelayMs = 50

export function workflowPreparer(options: PrepareWorkflowOptions): PrepareWorkflow {
  const { sources, prepareModel } = options
  return async (request) => {
    const namedBy = request.registration === undefined ? 'operator' : 'api'
    const { storedAs, isSigned, mayReplace: isReplacement, signal = options.signal } = request
    const announce = announcer(request, 'workflow', workflowVersion)
    const files = await sources.open(request.url, {
      beforeStoring: announce,
      namedBy,
      signal,
      storedAs,
      isSigned,
      isReplacement,
    })
    const models: PreparedModel[] = []
    const discard = async (keepDownload = true): Promise<void> => {
      await Promise.all(models.map((model) => model.discard()))
      await files.release({ keepDownload })
    }
    try {
      const name = checkName(request.name ?? files.name, 'workflow')
      await announce(files, files.storedAs)
      const logger = options.loggerFor(name)
      for (const note of files.spec.notes) logger.warn(note)
      const failures: ServeError[] = []
      const loadId = randomUUID().slice(0, 8)
      const prepare = async (node: NodeSpec): Promise<PreparedModel | undefined> => {
        const { source } = node
        const fullName = `${name}__${node.name}`
        try {
          if (source.kind !== 'registered')
            return await prepareModel(loadRequestForNode(node, fullName, files, request, loadId))
          options.requireModel(source.name, source.version)
        } catch (error) {
          const message = `Workflow Node ${fullName} failed to register. Details: ${messageOf(error)}`
          const key = source.kind === 'registered' ? 'model' : source.kind
          const detail = `${node.origin}: ${key} of ${node.name}: ${explain(error)}`
          failures.push(new ServeError('INVALID_WORKFLOW', message, detail))
        }
        return undefined
      }
      const prepared = await Promise.all(files.spec.nodes.map(prepare))
      models.push(...prepared.filter((model) => model !== undefined))
      if (failures.length > 0) throw registrationFailed(name, failures)
      const create = (group: ModelGroup) => new Workflow({ ...options, name, files, group, logger })
      return { name, models, discard, create }
    } catch (error) {
      await discard(storedAs !== undefined)
      throw error
    }
  }
}

/** For a node that has a model of its own, or a function. */
export function loadRequestForNode(
  node: NodeSpec,
  name: string,
  files: WorkflowPackage,
  request: WorkflowLoadRequest,
  loadId?: string,
): LoadRequest {
  const { source, settings } = node
  const { minWorkers, maxWorkers, batchSize, maxBatchDelayMs, timeoutMs } = settings
  const requested = request.registration?.responseTimeout
  const registration: ModelValues = {
    minWorkers: minWorkers ?? Math.min(1, maxWorkers ?? 1),
    maxWorkers,
    batchSize,
    maxBatchDelay: maxBatchDelayMs ?? (batchSize === undefined ? undefined : torchServeDelayMs),
    // A worker that has outlasted every client's timeout is hung, and retries need another.
    responseTimeout: requested ?? (timeoutMs === undefined ? undefined : timeoutMs / 1000),
    startupTimeout: request.registration?.startupTimeout,
  }
  const inWorkflow = {
    folder: files.directory,
    isNamedAtStart: request.registration === undefined,
    initialWorkers: maxWorkers,
  }
  const common = { name, registration, saved: request.saved }
  if (source.kind === 'url')
    return {
      ...common,
      url: source.url,
      handler: source.handler,
      signal: request.signal,
      inWorkflow,
    }
  const functionNode = { name: node.name, files: { ...handlerPackage(files), loadId } }
  return { ...common, url: files.url, inWorkflow: { ...inWorkflow, functionNode } }
}

/** A function node is a model with no weights, whose files stay the workflow's. */
function handlerPackage({ url, name, directory, handlerFile }: WorkflowPackage): ModelPackage {
  return {
    url,
    name,
    directory,
    version: '1.0',
    runtime: 'python',
    handler: handlerFile && relative(directory, handlerFile),
    modelFile: undefined,
    configFile: undefined,
    release: async () => {},
  }
}
