import { relative } from 'node:path'
import type { ModelValues } from '../base/config/model-config.js'
import { explain, messageOf, ServeError } from '../base/core/errors.js'
import type { Logger } from '../base/core/logger.js'
import type { ModelPackage } from '../base/core/model-package.js'
import type { PreparedModel } from '../base/core/servable.js'
import type { PreparedWorkflow } from '../base/core/workflow.js'
import type { NodeSpec, WorkflowPackage, WorkflowSources } from '../base/core/workflow-package.js'
import { registrationFailed, Workflow, type WorkflowParts } from '../serving/workflows/workflow.js'
import { workflowVersion } from '../storage/serving-record.js'
import { announcer, checkName, type LoadRequest, type ModelIntake } from './model-intake.js'

/** Its `registration` holds only timeouts, and `saved` is for each node. */
export interface WorkflowLoadRequest
  extends Pick<
    LoadRequest,
    'url' | 'name' | 'registration' | 'saved' | 'isSigned' | 'storedAs' | 'onOpened' | 'signal'
  > {
  readonly mayReplace?: boolean | undefined
}

export interface WorkflowIntakeOptions
  extends Pick<
    WorkflowParts,
    'shared' | 'queueSize' | 'queueBytes' | 'maxResponseBytes' | 'clock' | 'observe' | 'tracer'
  > {
  readonly sources: WorkflowSources
  readonly intake: ModelIntake
  readonly signal: AbortSignal
  /** Throws unless it is registered. One that does not load just now must not keep the server from starting. */
  requireModel(name: string, version: string | undefined): void
  loggerFor(workflow: string): Logger
}

/** Fetches and checks a workflow and all of its models. On failure, nothing is left. */
export type WorkflowIntake = (order: WorkflowLoadRequest) => Promise<PreparedWorkflow>

const torchServeDelayMs = 50

export function createWorkflowIntake(options: WorkflowIntakeOptions): WorkflowIntake {
  const { sources, intake } = options
  return async (order) => {
    const namedBy = order.registration === undefined ? 'operator' : 'api'
    const { storedAs, isSigned, mayReplace: isReplacement, signal = options.signal } = order
    const tell = announcer(order, 'workflow', workflowVersion)
    const files = await sources.open(order.url, {
      beforeStoring: tell,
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
    const prepareNode = async (
      node: NodeSpec,
      name: string,
    ): Promise<PreparedModel | undefined> => {
      const { source } = node
      if (source.kind !== 'registered') return intake(loadRequestForNode(node, name, files, order))
      options.requireModel(source.name, source.version)
      return undefined
    }
    try {
      const name = checkName(order.name ?? files.name, 'workflow')
      await tell(files, files.storedAs)
      const logger = options.loggerFor(name)
      for (const note of files.spec.notes) logger.warn(note)
      const failures: ServeError[] = []
      const prepared = await Promise.all(
        files.spec.nodes.map((node) =>
          prepareNode(node, `${name}__${node.name}`).catch((error: unknown) => {
            const message = `Workflow Node ${name}__${node.name} failed to register. Details: ${messageOf(error)}`
            const key = { registered: 'model', url: 'url', function: 'function' }[node.source.kind]
            const detail = `${node.origin}: ${key} of ${node.name}: ${explain(error)}`
            failures.push(new ServeError('INVALID_WORKFLOW', message, detail))
            return undefined
          }),
        ),
      )
      models.push(...prepared.filter((model) => model !== undefined))
      if (failures.length > 0) throw registrationFailed(name, failures)
      return {
        name,
        files,
        models,
        discard,
        create: (group) => new Workflow({ ...options, name, files, group, logger }),
      }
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
  order: WorkflowLoadRequest,
): LoadRequest {
  const { source, settings } = node
  const { minWorkers, maxWorkers, batchSize, maxBatchDelayMs, timeoutMs } = settings
  const asked = order.registration?.responseTimeout
  const registration: ModelValues = {
    minWorkers: minWorkers ?? Math.min(1, maxWorkers ?? 1),
    maxWorkers,
    batchSize,
    maxBatchDelay: maxBatchDelayMs ?? (batchSize === undefined ? undefined : torchServeDelayMs),
    // A worker that has outlasted every client's timeout is hung, and retries need another.
    responseTimeout: asked ?? (timeoutMs === undefined ? undefined : timeoutMs / 1000),
    startupTimeout: order.registration?.startupTimeout,
  }
  const inWorkflow = {
    folder: files.directory,
    isNamedAtStart: order.registration === undefined,
    initialWorkers: maxWorkers,
  }
  const common = { name, registration, saved: order.saved }
  if (source.kind === 'url')
    return { ...common, url: source.url, handler: source.handler, signal: order.signal, inWorkflow }
  const functionNode = { name: node.name, files: handlerPackage(files) }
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
