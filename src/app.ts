import { existsSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { loadCertificate } from './api/access/certificate.js'
import { chooseAccess } from './api/access/keys.js'
import type { Ports, Urls } from './api/ports.js'
import { isLoopback } from './base/config/address.js'
import { keyedAddresses, suppliesKeys, usesHttps } from './base/config/exposure.js'
import { handlersEnvironment } from './base/config/handler-environment.js'
import { logFolders, readMetricsConfig } from './base/config/metrics-config.js'
import type { ServerConfig } from './base/config/server-config.js'
import { holdsState, linkStateFolder } from './base/config/state-folder.js'
import { traceSettings } from './base/config/trace-settings.js'
import { type Cancel, type Clock, pause, systemClock, unlessAborted } from './base/core/clock.js'
import { TransientError } from './base/core/errors.js'
import type { Logger } from './base/core/logger.js'
import type { ModelStatus } from './base/core/servable.js'
import type { WorkflowPackage } from './base/core/workflow-package.js'
import { formatBytes } from './base/formats/messages.js'
import { findGpus } from './base/system/gpus.js'
import { usageSources } from './base/system/host-metrics.js'
import { readMachineLimits } from './base/system/limits.js'
import { sampleHost } from './base/telemetry/host-sampler.js'
import { openLog } from './base/telemetry/log.js'
import { boot } from './control/boot.js'
import { followReplicas } from './control/replicas.js'
import type { StartupExtras } from './control/start-list.js'
import { mirrorModels } from './control/torchserve-snapshots.js'
import { createServices, type Environment, type Services } from './services.js'
import { CpuBudget } from './serving/scaling/cpu-budget.js'
import { withFormat1Records } from './storage/snapshot/format-1.js'
import { Snapshot } from './storage/snapshot/snapshot.js'
import { StateLock } from './storage/state-folder.js'

export interface AppOptions extends StartupExtras {
  /** Reloads a model or a workflow when its files are saved. */
  readonly watch?: boolean | undefined
}

export interface App {
  readonly urls: Urls
  readonly logger: Logger
  /** Undefined unless the server made its keys. */
  readonly keyFile: string | undefined
  /** Without those that belong to workflows. */
  models(): ModelStatus[]
  workflows(): { readonly name: string; readonly files: WorkflowPackage }[]
  /** Finishes what was accepted, and frees everything but stuck threads. Safe to call twice. */
  close(): Promise<void>
  /** Resolves once no thread is stuck in native code, which may be never. */
  threadsReturned(): Promise<void>
}

/**
 * Starts the server. Resolves once the ports are open and the models and workflows named at start
 * are warm. If that fails, or `signal` aborts it, everything is closed again.
 */
export async function startApp(
  config: ServerConfig,
  { watch: isWatching, ...extras }: AppOptions,
  signal?: AbortSignal,
  clock: Clock = systemClock,
): Promise<App> {
  signal?.throwIfAborted()
  const startedAt = clock.epoch()
  const folders = logFolders(config, process.env)
  const log = await openLog(config.log_level, folders, clock)
  const { logger } = log
  const machine = readMachineLimits()
  const budget = new CpuBudget({ ...machine, cpus: config.cpu_budget ?? machine.cpus })
  const gpus = findGpus(process.env)
  announce(config, budget, gpus.nvidiaCount, logger)
  if (folders !== undefined) {
    const places = new Set([folders.logs, folders.metrics ?? folders.logs])
    logger.info(`Log files go to ${[...places].join(' and ')}.`)
  }

  const stopping = new AbortController()
  const lock = new StateLock(resolve(config.state_dir), logger)
  // Each step of the start adds what undoes it, and they are undone in reverse.
  const cleanups: (() => unknown)[] = [log.close, () => lock.release()]
  let closed: Promise<void> | undefined
  const close = (): Promise<void> => {
    stopping.abort()
    closed ??= cleanups.reduceRight(
      (rest: Promise<void>, cleanup) => rest.finally(cleanup),
      Promise.resolve(),
    )
    return closed
  }
  const abort = (): void => stopping.abort()
  signal?.addEventListener('abort', abort)
  try {
    const { list: metricList, notes } = await readMetricsConfig(config)
    for (const { level, message } of notes) logger[level](message)
    const certificate = usesHttps(config) ? await loadCertificate(config, clock, logger) : undefined
    const access = await chooseAccess(config, clock, logger)
    cleanups.push(() => access?.close())
    const isLocked = keepsState(config) && (await lock.take())
    const snapshotFile = resolve(config.state_dir, 'snapshot.json')
    const snapshot = await Snapshot.open(
      config.no_config_snapshots ? undefined : snapshotFile,
      () => lock.take(),
      logger,
    )
    if (isLocked) logger.info(`The state is in ${resolve(config.state_dir)}.`)
    if (isLocked && !(await linkStateFolder(config.stateLinks, config.state_dir)))
      logger.warn('A start from another folder will not find it. Set state_dir to its full path.')

    const traces = traceSettings(config.otlp_endpoint, process.env, (it) => logger.warn(it))
    const tracer =
      traces &&
      (await (await import('./base/telemetry/tracing.js')).openTracing(traces, clock, logger))
    cleanups.push(() => tracer?.close())

    const cluster = await joinCluster(config, clock, logger, cleanups)
    const ignored = ['unpacked', 'deployments'].map((name) => resolve(config.state_dir, name))
    const watch = isWatching ? { ignored } : undefined
    const services = createServices({
      watch,
      clock,
      cluster,
      tracer,
      config,
      logger,
      budget,
      gpus,
      snapshot,
      lock,
      metricList,
      logFiles: log.files,
      signal: stopping.signal,
    })
    if (!config.disable_system_metrics) cleanups.push(watchHost(services))
    if (isLocked) await services.scratch.removeOthers()
    let ports: Ports | undefined
    let delayMs = 0
    cleanups.push(() => shutDown(services, ports, delayMs))
    signal?.throwIfAborted()
    const urls = await startUp(services, extras, async () => {
      // Only now, so that the workers load their models while this thread loads fastify.
      const { Ports } = await import('./api/ports.js')
      stopping.signal.throwIfAborted()
      ports = new Ports({ ...services, access, certificate })
      const bound = await ports.listen()
      await access?.start()
      return bound
    })
    cleanups.push(await mirrorModels(services))
    if (watch !== undefined)
      await (await import('./control/watch.js')).watchFiles({ ...services, watch }, startedAt)
    // Until now no balancer has sent clients here.
    delayMs = config.shutdown_delay * 1000

    const { management, registry, stuckThreads } = services
    return {
      urls,
      logger,
      keyFile: access?.keyFile,
      models: () => management.list().filter(({ name }) => registry.ownerOf(name) === undefined),
      workflows: () => management.listWorkflows(),
      close,
      threadsReturned: () => stuckThreads.allReturned(),
    }
  } catch (error) {
    await close()
    throw error
  } finally {
    signal?.removeEventListener('abort', abort)
  }
}

/** A bare `ortserve serve SOURCE` writes nothing, and so takes the lock only with its first job or change. */
function keepsState(config: ServerConfig): boolean {
  const { file, foundSnapshot, entries, enable_model_api, state_dir } = config
  const isChosen = entries.some(({ key, origin }) => key === 'state_dir' && origin !== 'default')
  return (
    (file ?? foundSnapshot) !== undefined || enable_model_api || isChosen || holdsState(state_dir)
  )
}

async function joinCluster(
  { job_store, job_lease, state_dir }: ServerConfig,
  clock: Clock,
  logger: Logger,
  cleanups: (() => unknown)[],
): Promise<Environment['cluster']> {
  if (job_store === undefined) return undefined
  const { PostgresCluster } = await import('./storage/postgres/postgres-cluster.js')
  const cluster = new PostgresCluster(job_store, job_lease * 1000, clock, logger)
  cleanups.push(() => cluster.close())
  await cluster.join()
  const unread = ['jobs', 'ledger'].map((name) => join(state_dir, name)).filter(existsSync)
  if (unread.length > 0)
    logger.warn(`With job_store set, what is in ${unread.join(' and ')} is not read.`)
  return cluster
}

function watchHost({ config, metrics, clock, logger }: Services): Cancel {
  const sources = usageSources({
    command: config.system_metrics_cmd,
    python: config.python,
    usesGpus: config.number_of_gpu !== 0,
    env: handlersEnvironment(config, process.env),
  })
  const intervalMs = config.metric_time_interval * 1000
  return sampleHost({ sources, intervalMs, clock, logger, record: (it) => metrics.recordHost(it) })
}

async function startUp(
  services: Services,
  extras: StartupExtras,
  listen: () => Promise<Urls>,
): Promise<Urls> {
  const { logger, signal, cluster, snapshot, records, battles, recordStore } = services
  if (cluster === undefined && snapshot.mayLackTraffic) {
    const upgraded = await withFormat1Records(snapshot.all, recordStore)
    await snapshot.replace(() => upgraded)
  }
  // If the database is away, the start goes by its own files.
  const hasRead = await Promise.all([records.refresh(), battles.load()]).catch((error: unknown) => {
    if (!(error instanceof TransientError)) throw error
  })
  // The workers load while the ports open; requests that come early wait in the queues.
  const { warm } = await boot({ ...services, extras })
  const resumeJobs = await services.jobs.findUnfinished()
  signal.throwIfAborted()
  const urls = await listen()
  const addresses = Object.entries(urls).filter(([, url]) => url !== undefined)
  logger.info(urls, `Listening: ${addresses.map(([api, url]) => `${api} on ${url}`).join(', ')}.`)
  signal.throwIfAborted()
  await unlessAborted(warm, signal)
  if (cluster !== undefined)
    await unlessAborted(followReplicas({ ...services, cluster }, hasRead !== undefined), signal)
  resumeJobs()
  services.traffic.resume()
  await services.deployments.resume()
  services.inference.enter('serving')
  logger.info('Ready.')
  return urls
}

/** From the outside in: each service closes once nothing can call it any more. */
async function shutDown(
  services: Services,
  ports: Ports | undefined,
  delayMs: number,
): Promise<void> {
  services.inference.enter('stopping')
  services.traffic.stop()
  ports?.turnAway()
  const parked = services.deployments.suspend()
  if (delayMs > 0) await pause(services.clock, delayMs)
  for (const { loaded } of services.reconciler.all('model')) loaded?.entry.servable.flush()
  for (const workflow of services.management.listWorkflows()) workflow.flush()
  // The ports stay open meanwhile, so that probes and new clients get a response.
  await Promise.all([services.inference.drain(services.clock.now()), services.jobs.park(), parked])
  await ports?.close()
  await services.jobs.close()
  await services.reconciler.close()
  await services.responses.close()
  await services.recordStore.close()
  await services.scratch.close()
  const { count } = services.stuckThreads
  if (count > 0)
    services.logger.warn(`All is saved. Threads that are still in native code: ${count}.`)
}

function announce(
  config: ServerConfig,
  { limits }: CpuBudget,
  nvidiaCount: number,
  logger: Logger,
): void {
  if (config.file !== undefined) logger.info(`Read ${config.file}.`)
  for (const { level, message } of config.notes) logger[level](message)
  const cores = `${limits.cpus} CPU${limits.cpus === 1 ? '' : 's'}`
  logger.info(
    `The budget for all models is ${cores} and ${formatBytes(limits.memoryBytes)} of memory.`,
  )
  if ((config.number_of_gpu ?? 0) > nvidiaCount) {
    logger.warn(
      `number_of_gpu allows ${config.number_of_gpu}, but ${nvidiaCount} NVIDIA GPUs are visible.`,
    )
  }
  if (config.sagemaker)
    logger.info("SageMaker's routes need no token, since it checks clients itself.")
  const modelApi = `The model API is ${config.enable_model_api ? 'on' : 'off'}.`
  if (!config.disable_token_authorization) {
    const where = suppliesKeys(config) ? ', with the supplied keys' : ''
    logger.info(`Tokens are on${where}. ${modelApi}`)
  } else if (keyedAddresses(config).every(isLoopback)) {
    logger.info(`Tokens are off, on loopback only. ${modelApi}`)
  } else {
    logger.warn(`Tokens are off, and other machines can connect. ${modelApi}`)
  }
}
