import { join, resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import type { PostgresCluster } from './cluster/postgres-cluster.js'
import { defaultMetricList } from './config/metric-list.js'
import { pythonSettings } from './config/python-settings.js'
import { handlersEnvironment, hiddenVariables } from './config/secrets.js'
import type { ServerConfig } from './config/server-config.js'
import { systemClock as clock } from './core/clock.js'
import type { Ledger } from './core/ledger.js'
import type { Logger } from './core/logger.js'
import type { ModelSources } from './core/model-package.js'
import type { MetricList } from './core/telemetry.js'
import type { Tracer } from './core/tracing.js'
import type { WorkflowSources } from './core/workflow-package.js'
import { Deployments } from './deploy/deployments.js'
import { isS3Url } from './formats/paths.js'
import { Jobs } from './jobs/jobs.js'
import { accessEmbeddedStore } from './jobs/store-access.js'
import type { Budget } from './models/budget.js'
import { createModelLoader } from './models/model-loader.js'
import { StuckThreads } from './models/stuck-threads.js'
import { Registry } from './registry/registry.js'
import { WorkflowRegistry } from './registry/workflow-registry.js'
import { MemoryBudget } from './scaling/memory-budget.js'
import { Catalog } from './service/catalog.js'
import { InferenceService } from './service/inference-service.js'
import { ManagementService } from './service/management-service.js'
import { createModelIntake, type ModelIntake } from './service/model-intake.js'
import { ModelShelf } from './service/model-shelf.js'
import { Registrations } from './service/registrations.js'
import { RepositoryService } from './service/repository-service.js'
import { createScorer } from './service/reward-calls.js'
import { TrafficService } from './service/traffic-service.js'
import { createWorkflowIntake } from './service/workflow-intake.js'
import { WorkflowService } from './service/workflow-service.js'
import { isAllowed } from './sources/allowed-urls.js'
import { createFileSources } from './sources/file-sources.js'
import { createModelSources } from './sources/model-sources.js'
import { createWorkflowSources } from './sources/workflow-sources.js'
import { embeddedLedger } from './state/embedded-ledger.js'
import type { StateLock } from './state/lock.js'
import { SequenceFile } from './state/sequence-file.js'
import type { Snapshot } from './state/snapshot.js'
import type { GpuInventory } from './system/gpus.js'
import { readFreeMemory } from './system/limits.js'
import { ScratchSpace } from './system/scratch.js'
import type { LogFiles } from './telemetry/log-files.js'
import { Metrics } from './telemetry/metrics.js'
import { createProgressDisplay } from './telemetry/progress.js'
import { withoutChecks } from './telemetry/without-checks.js'
import { AnswerLog } from './traffic/answer-log.js'
import { Router } from './traffic/router.js'
import { TrafficBook } from './traffic/traffic-book.js'

export interface ParentLogger extends Logger {
  child(fields: Readonly<Record<string, unknown>>): Logger
}

export interface Surroundings {
  readonly config: ServerConfig
  readonly logger: ParentLogger
  readonly budget: Budget
  readonly gpus: GpuInventory
  readonly snapshot: Snapshot
  readonly lock: StateLock
  readonly cluster?: PostgresCluster | undefined
  readonly metricList?: MetricList
  readonly logFiles?: LogFiles | undefined
  readonly tracer?: Tracer | undefined
  /** Aborts when the server begins to stop. */
  readonly signal: AbortSignal
}

/** All of the server behind its ports. */
export interface Parts {
  readonly scratch: ScratchSpace
  readonly memory: MemoryBudget
  readonly stuckThreads: StuckThreads
  readonly metrics: Metrics
  readonly modelSources: ModelSources
  readonly workflowSources: WorkflowSources
  readonly intake: ModelIntake
  readonly registry: Registry
  readonly workflowRegistry: WorkflowRegistry
  readonly registrations: Registrations
  readonly catalog: Catalog
  readonly repository: RepositoryService
  readonly shelf: ModelShelf
  readonly inference: InferenceService
  readonly management: ManagementService
  readonly workflows: WorkflowService
  readonly jobs: Jobs
  readonly ledger: Ledger
  readonly book: TrafficBook
  readonly answers: AnswerLog
  readonly traffic: TrafficService
  readonly deployments: Deployments
}

/** Builds the parts and hands each its collaborators. Nothing starts yet. */
export function buildParts({
  config,
  logger,
  budget,
  gpus,
  snapshot,
  lock,
  cluster,
  metricList = defaultMetricList,
  logFiles,
  tracer,
  signal,
}: Surroundings): Parts {
  const modelLogger = (model: string, version: string, worker?: number): Logger =>
    logger.child({ model, version, worker })
  const workflowLogger = (workflow: string): Logger => logger.child({ workflow })
  const scratch = new ScratchSpace(resolve(config.state_dir))
  const memory = new MemoryBudget(
    {
      totalBytes: budget.limits.memoryBytes,
      modelMiB: config.memory_budget,
      requestMiB: config.request_memory_budget,
      maxMessageBytes: Math.max(config.max_request_size, config.max_response_size),
      queueBytes: config.entries.some(({ key }) => key === 'job_queue_bytes')
        ? config.job_queue_bytes
        : 0,
      freeBytes: readFreeMemory,
    },
    clock,
  )
  const metrics = new Metrics(metricList, logFiles, () => ({
    unfinishedJobs: jobs.counts,
    plainDemand: inference.demand,
    memory,
  }))
  const registry = new Registry()
  const workflowRegistry = new WorkflowRegistry(registry)

  const fetching = {
    allowedUrls: config.allowed_urls,
    scratch,
    logger,
    env: process.env,
    onProgress: createProgressDisplay(logger),
  }
  const wholeStore = createModelSources({ ...fetching, modelStore: config.model_store })
  const modelSources = withoutDownloads(wholeStore, () => snapshot.models)
  const workflowStore = config.workflow_store ?? config.model_store
  const workflowSources = withoutDownloads(
    createWorkflowSources({ ...fetching, workflowStore }),
    () => snapshot.workflows,
  )
  const registrations = new Registrations(snapshot, {
    models: modelSources,
    workflows: workflowSources,
  })
  const stuckThreads = new StuckThreads(clock)
  const load = createModelLoader({
    budget,
    memory,
    stuckThreads,
    score: createScorer(registry),
    hiddenVariables: hiddenVariables(config, process.env),
    clock,
    gpus,
    scratch,
    loggerFor: modelLogger,
    numberOfGpu: config.number_of_gpu,
    firstWorkerId: config.initial_worker_port,
    sequenceJournal: new SequenceFile(resolve(config.state_dir, 'sequences'), logger),
    decodeBodies: config.decode_input_request,
    maxResponseBytes: config.max_response_size,
    python: pythonSettings(config, metrics.handlerDefinitions),
    signal,
    tracer,
    observe: (name, version, status) =>
      withoutChecks(metrics.observeModel(name, version, status, modelLogger(name, version))),
  })
  const intake = createModelIntake({
    config,
    sources: modelSources,
    load,
    loggerFor: modelLogger,
    signal,
  })
  const workflowIntake = createWorkflowIntake({
    sources: workflowSources,
    intake,
    signal,
    clock,
    shared: registry,
    queueSize: config.job_queue_size,
    queueBytes: config.job_queue_bytes,
    maxResponseBytes: config.max_response_size,
    loggerFor: workflowLogger,
    tracer,
    observe: (name, nodes, pending) => metrics.observeWorkflow(name, nodes, pending),
  })

  const ledger =
    cluster?.ledger ?? embeddedLedger(resolve(config.state_dir, 'ledger'), () => lock.take())
  const book = new TrafficBook(ledger)
  const router = new Router(book, registry, config.ts_header_key_sequence_id.toLowerCase())
  const managing = {
    workflows: workflowRegistry,
    registrations,
    clock,
    isModelApiEnabled: config.enable_model_api,
    unregisterTimeoutMs: config.unregister_model_timeout * 1000,
  }
  const managingModels = { ...managing, registry, book, intake, loggerFor: modelLogger }
  const management = new ManagementService(managingModels)
  const workflows = new WorkflowService({
    ...managing,
    intake: workflowIntake,
    loggerFor: workflowLogger,
  })
  const isShared = cluster !== undefined
  const mayWrite = (): boolean => isShared || lock.isTaken
  const answers = new AnswerLog({ ledger, isShared, mayWrite, clock, logger })
  const traffic = new TrafficService({ ...managingModels, management, answers })
  const inference: InferenceService = new InferenceService(
    registry,
    workflowRegistry,
    router,
    traffic,
    clock,
    tracer,
  )
  const { model_store: store } = config
  const deployments = new Deployments({
    ...managingModels,
    ledger,
    cluster,
    management,
    traffic,
    router,
    sources: modelSources,
    files: createFileSources(fetching),
    allowedUrls: config.allowed_urls,
    python: { program: config.python, env: handlersEnvironment(config, process.env) },
    machine: budget.limits,
    usualStore:
      store !== undefined && isS3Url(store) ? store : resolve(config.state_dir, 'archives'),
    workFolder: resolve(config.state_dir, 'deployments'),
  })
  const catalog = new Catalog(registry, workflowRegistry)
  const repository = new RepositoryService(wholeStore, catalog, management, managingModels)
  const shelf = new ModelShelf(intake, catalog, management, memory, (path) =>
    isAllowed(pathToFileURL(path), config.multiModelUrls),
  )
  const jobs: Jobs = new Jobs({
    cluster,
    stores:
      cluster?.jobs ??
      accessEmbeddedStore(resolve(join(config.state_dir, 'jobs')), () => lock.take()),
    clock,
    logger,
    retentionMs: config.job_retention * 1000,
    maxResultBytes: config.job_results_size,
    maxWaiting: config.max_waiting_jobs,
    maxWaitingBytes: config.waiting_jobs_size,
    acquire: (target) => inference.acquire(target),
    onDelivered: ({ id: jobId, target }, { outcome, version }, id) => {
      if (version !== undefined) traffic.noteAnswer(target.name, outcome, { version, id, jobId })
    },
    onFinished: ({ status }) => metrics.countFinishedJob(status),
  })
  return {
    scratch,
    memory,
    stuckThreads,
    metrics,
    modelSources,
    workflowSources,
    intake,
    registry,
    workflowRegistry,
    registrations,
    catalog,
    repository,
    shelf,
    inference,
    management,
    workflows,
    jobs,
    ledger,
    book,
    answers,
    traffic,
    deployments,
  }
}

/** `all` leaves what the API downloaded to the snapshot, which knows its name and its settings. */
function withoutDownloads<Sources extends Pick<ModelSources, 'listStore'>>(
  sources: Sources,
  records: () => readonly { readonly storedAs: string | undefined }[],
): Sources {
  const isDownload = (name: string): boolean => records().some(({ storedAs }) => storedAs === name)
  return {
    ...sources,
    listStore: async () => (await sources.listStore()).filter((name) => !isDownload(name)),
  }
}
