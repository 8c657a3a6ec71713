import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import {
  createFileSources,
  createModelSources,
  createWorkflowSources,
  isAllowed,
} from './artifacts/sources/sources.js'
import {
  handlersEnvironment,
  hiddenVariables,
  pythonSettings,
} from './base/config/handler-environment.js'
import { defaultMetricList } from './base/config/metrics-config.js'
import type { ServerConfig } from './base/config/server-config.js'
import type { Clock } from './base/core/clock.js'
import type { Logger } from './base/core/logger.js'
import type { MetricList } from './base/core/metrics.js'
import type { ModelSources } from './base/core/model-package.js'
import type { Tracer } from './base/core/tracing.js'
import { isS3Url } from './base/formats/paths.js'
import type { GpuInventory } from './base/system/gpus.js'
import { readFreeMemory } from './base/system/limits.js'
import { ScratchSpace } from './base/system/scratch.js'
import type { LogFiles } from './base/telemetry/log-files.js'
import { Metrics } from './base/telemetry/metrics.js'
import { createProgressDisplay } from './base/telemetry/progress-display.js'
import { observeWorkflow } from './base/telemetry/workflow-counters.js'
import { Deployments } from './control/deploy/deployments.js'
import { findListed } from './control/edits.js'
import { ManagementService } from './control/management-service.js'
import { type PrepareModel, Preparer, prepareModel } from './control/prepare.js'
import { workflowPreparer } from './control/prepare-workflow.js'
import { Reconciler, type ReconcilerContext } from './control/reconciler.js'
import { Registrar } from './control/registrar.js'
import { RepositoryService } from './control/repository-service.js'
import { ServingRecords } from './control/serving-records.js'
import { TrafficService } from './control/traffic-service.js'
import { Catalog } from './serving/catalog.js'
import { Hosts } from './serving/hosts/hosts.js'
import { InferenceService } from './serving/inference-service.js'
import { Jobs } from './serving/jobs/jobs.js'
import type { ModelEnvironment } from './serving/models/backend.js'
import { StuckThreads } from './serving/models/stuck-threads.js'
import { Registry, WorkflowRegistry } from './serving/registry.js'
import { createScorer } from './serving/reward-calls.js'
import type { CpuBudget } from './serving/scaling/cpu-budget.js'
import { MemoryBudget } from './serving/scaling/memory-budget.js'
import { SequenceHistory } from './serving/scheduling/sequence-history.js'
import { Battles } from './serving/traffic/battles.js'
import { ResponseLog } from './serving/traffic/response-log.js'
import { Router } from './serving/traffic/router.js'
import { embeddedJobStore, embeddedRecordStore } from './storage/embedded/stores.js'
import type { PostgresCluster } from './storage/postgres/postgres-cluster.js'
import { SequenceFile } from './storage/sequence-file.js'
import type { Kind } from './storage/serving-record.js'
import type { Snapshot } from './storage/snapshot/snapshot.js'
import { LoadMarks, type StateLock } from './storage/state-folder.js'

export interface ParentLogger extends Logger {
  child(fields: Readonly<Record<string, unknown>>): Logger
}

/** What the start has set up before any service exists. */
export interface Environment {
  readonly config: ServerConfig
  readonly clock: Clock
  readonly logger: ParentLogger
  readonly budget: CpuBudget
  readonly gpus: GpuInventory
  readonly snapshot: Snapshot
  readonly lock: StateLock
  readonly cluster?: PostgresCluster | undefined
  readonly metricList?: MetricList
  readonly logFiles?: LogFiles | undefined
  readonly tracer?: Tracer | undefined
  readonly watch?: ModelEnvironment['watch']
  /** Aborts when the server begins to stop. */
  readonly signal: AbortSignal
}

/** Of the machine's memory. The rest is for the server and its requests. */
const hostMemoryShare = 0.8

/** All of the server behind its ports. */
export type Services = Readonly<ReturnType<typeof createServices>>

/** Builds the services and hands each its dependencies. Nothing starts yet. */
export function createServices(environment: Environment) {
  const { config, logger, budget, gpus, snapshot, lock, cluster, tracer, signal } = environment
  const { clock, metricList = defaultMetricList, logFiles } = environment
  const modelLogger = (model: string, version: string, worker?: number): Logger =>
    logger.child({ model, version, worker })
  const workflowLogger = (workflow: string): Logger => logger.child({ workflow })
  const inState = (name: string): string => resolve(config.state_dir, name)
  const claim = (): Promise<boolean> => lock.take()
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
  const isShared = cluster !== undefined
  const records = new ServingRecords(
    cluster?.records(snapshot) ?? snapshot,
    isShared,
    clock,
    signal,
  )
  const registry = new Registry()
  const workflowRegistry = new WorkflowRegistry(registry)

  const python = { program: config.python, env: handlersEnvironment(config, process.env) }
  const onProgress = createProgressDisplay(logger)
  const fetching = {
    python,
    allowsPickle: config.allow_pickled_weights,
    allowedUrls: config.allowed_urls,
    scratch,
    logger,
    env: process.env,
    onProgress,
  }
  const downloadsOf = (kind: Kind) => () =>
    records.all(kind).flatMap(({ versions }) => versions.map(({ source }) => source.storedAs))
  const wholeStore = createModelSources({ ...fetching, modelStore: config.model_store })
  const modelSources = withoutDownloads(wholeStore, downloadsOf('model'))
  const workflowStore = config.workflow_store ?? config.model_store
  const workflowSources = withoutDownloads(
    createWorkflowSources({ ...fetching, workflowStore }),
    downloadsOf('workflow'),
  )
  const stuckThreads = new StuckThreads(clock)
  const hidden = hiddenVariables(config, process.env)
  const { cpus, memoryBytes } = budget.limits
  const maxHostBytes = config.max_host_memory
    ? config.max_host_memory * 2 ** 20
    : memoryBytes * hostMemoryShare
  const hosts = new Hosts(
    { clock, logger, cpus, hiddenVariables: hidden },
    { maxBytes: maxHostBytes, name: 'max_host_memory' },
  )
  let nextWorkerId = config.initial_worker_port
  const modelEnvironment: ModelEnvironment = {
    cpuBudget: budget,
    memory,
    hosts,
    stuckThreads,
    score: createScorer(registry),
    hiddenVariables: hidden,
    clock,
    gpus,
    scratch,
    watch: environment.watch,
    loggerFor: modelLogger,
    numberOfGpu: config.number_of_gpu,
    nextWorkerId: () => nextWorkerId++,
    sequenceHistory: new SequenceHistory(new SequenceFile(inState('sequences'), logger)),
    decodeBodies: config.decode_input_request,
    maxResponseBytes: config.max_response_size,
    python: pythonSettings(config, metrics.list.model),
    signal,
    tracer,
    observe: (name, version, status) =>
      metrics.observeModel(name, version, status, modelLogger(name, version)),
  }
  const prepare: PrepareModel = (request) =>
    prepareModel(
      { config, sources: modelSources, environment: modelEnvironment, onProgress },
      request,
    )
  const prepareWorkflow = workflowPreparer({
    sources: workflowSources,
    prepareModel: prepare,
    signal,
    clock,
    shared: registry,
    requireModel: (name, version) =>
      registry.has(name, version) || findListed(records.get({ kind: 'model', name }), version),
    queueSize: config.job_queue_size,
    queueBytes: config.job_queue_bytes,
    maxResponseBytes: config.max_response_size,
    loggerFor: workflowLogger,
    tracer,
    observe: (name, nodes, pending) => observeWorkflow(metrics, name, nodes, pending),
  })

  const recordStore = cluster?.recordStore ?? embeddedRecordStore(inState('ledger'), claim)
  const battles = new Battles(recordStore)
  const router = new Router(registry, config.ts_header_key_sequence_id.toLowerCase())
  const isKept = (): boolean => lock.isTaken && (isShared || snapshot.path !== undefined)
  const marks = new LoadMarks(() => (isKept() ? resolve(config.state_dir) : undefined))
  const serving: ReconcilerContext = {
    preparer: new Preparer(prepare, prepareWorkflow, registry),
    marks,
    records,
    registry,
    workflowRegistry,
    clock,
    signal,
    replica: cluster?.replica ?? 'alone',
    loggerFor: ({ kind, name }, version) =>
      kind === 'model' ? modelLogger(name, version) : workflowLogger(name),
    removeDownload: (kind, name) =>
      (kind === 'model' ? modelSources : workflowSources).removeFromStore(name),
  }
  const reconciler = new Reconciler(serving)
  records.listeners.add((named) => reconciler.reconcile(named))
  const registrar = new Registrar({ ...serving, reconciler })
  const control = { ...serving, reconciler, registrar }
  const management = new ManagementService({
    ...control,
    isModelApiEnabled: config.enable_model_api,
    unregisterTimeoutMs: config.unregister_model_timeout * 1000,
  })
  const mayWrite = (): boolean => isShared || lock.isTaken
  const responses = new ResponseLog({ store: recordStore, isShared, mayWrite, clock, logger })
  const traffic = new TrafficService({ ...control, management, battles, responses })
  const inference: InferenceService = new InferenceService(
    registry,
    workflowRegistry,
    router,
    responses,
    clock,
    tracer,
  )
  const { model_store: store } = config
  const deployments = new Deployments({
    ...control,
    recordStore,
    cluster,
    management,
    traffic,
    router,
    sources: modelSources,
    files: createFileSources(fetching),
    allowedUrls: config.allowed_urls,
    python,
    machine: budget.limits,
    defaultStore: store !== undefined && isS3Url(store) ? store : inState('archives'),
    workFolder: inState('deployments'),
  })
  const catalog = new Catalog(registry, workflowRegistry)
  const repository = new RepositoryService({
    store: wholeStore,
    catalog,
    management,
    registrar,
    reserve: (name, plan) => memory.reserveModel(name, plan),
    isAllowed: (path) => isAllowed(pathToFileURL(path), config.multiModelUrls),
  })
  const jobs: Jobs = new Jobs({
    memory: memory.requests,
    cluster,
    stores: cluster?.jobs ?? embeddedJobStore(inState('jobs'), claim),
    clock,
    logger,
    retentionMs: config.job_retention * 1000,
    maxResultBytes: config.job_results_size,
    maxWaiting: config.max_waiting_jobs,
    maxWaitingBytes: config.waiting_jobs_size,
    acquire: (target) => inference.acquire(target),
    find: (target) => reconciler.findForJob(target),
    onDelivered: ({ id: jobId, target }, { outcome, version }, id) => {
      if (version !== undefined)
        inference.noteResponse(target.name, outcome, { version, id, jobId })
    },
    onFinished: ({ status }) => metrics.countFinishedJob(status),
  })
  return {
    ...environment,
    ...control,
    scratch,
    memory,
    stuckThreads,
    metrics,
    modelSources,
    workflowSources,
    prepareModel: prepare,
    catalog,
    repository,
    inference,
    management,
    jobs,
    recordStore,
    battles,
    responses,
    traffic,
    deployments,
  }
}

/** `all` leaves what the API downloaded to its record, which knows its name and its settings. */
function withoutDownloads<Sources extends Pick<ModelSources, 'listStore'>>(
  sources: Sources,
  downloads: () => readonly (string | undefined)[],
): Sources {
  return {
    ...sources,
    async listStore() {
      const names = await sources.listStore()
      const downloaded = new Set(downloads())
      return names.filter((name) => !downloaded.has(name))
    },
  }
}
