import { join, resolve } from 'node:path'
import { Ports, type Urls } from './api/ports.js'
import { isLoopback } from './config/address.js'
import type { ServerConfig } from './config/server-config.js'
import { systemClock } from './core/clock.js'
import type { Logger } from './core/logger.js'
import type { ModelStatus } from './core/servable.js'
import type { WorkflowPackage } from './core/workflow-package.js'
import { Budget } from './models/budget.js'
import { buildParts, type Parts, type Surroundings } from './parts.js'
import { Access } from './service/access.js'
import { boot } from './service/boot.js'
import { prepareStartupModels, type StartupExtras } from './service/startup.js'
import { Snapshot } from './state/snapshot.js'
import { findGpus } from './system/gpus.js'
import { readMachineLimits } from './system/limits.js'
import { openLog } from './telemetry/log.js'
import { formatBytes } from './telemetry/progress.js'

export interface App {
  readonly urls: Urls
  readonly logger: Logger
  /** Without those that belong to workflows. */
  models(): ModelStatus[]
  workflows(): { readonly name: string; readonly files: WorkflowPackage }[]
  /** Answers what was accepted, and frees everything. Safe to call twice. */
  close(): Promise<void>
}

const keyFile = 'key_file.json'

/**
 * Starts the server. Resolves once the ports are open and the models and workflows named at start
 * are warm. If that fails, or `signal` aborts it, everything is closed again.
 */
export async function startApp(
  config: ServerConfig,
  extras: StartupExtras,
  signal?: AbortSignal,
): Promise<App> {
  signal?.throwIfAborted()
  const log = await openLog(config.log_level)
  const { logger } = log
  const machine = readMachineLimits()
  const budget = new Budget({ ...machine, cpus: config.cpu_budget ?? machine.cpus })
  const gpus = findGpus(process.env)
  announce(config, budget, gpus.nvidiaCount, logger)
  const snapshotFile = config.no_config_snapshots
    ? undefined
    : join(config.state_dir, 'snapshot.json')
  const snapshot = await Snapshot.open(snapshotFile && resolve(snapshotFile), logger)

  const stopping = new AbortController()
  const surroundings = { config, logger, budget, gpus, snapshot, signal: stopping.signal }
  const parts = buildParts(surroundings)
  const access = config.disable_token_authorization
    ? undefined
    : new Access(resolve(keyFile), config.token_expiration_min * 60_000, systemClock)
  const ports = new Ports({ ...parts, config, logger, access })

  let closed: Promise<void> | undefined
  const close = (): Promise<void> => {
    stopping.abort()
    closed ??= shutDown(parts, ports).finally(log.close)
    return closed
  }
  const abort = (): void => stopping.abort()
  signal?.addEventListener('abort', abort)
  try {
    signal?.throwIfAborted()
    const urls = await startUp(surroundings, parts, extras, async () => {
      const bound = await ports.listen()
      access?.publish()
      return bound
    })
    const { management, registry, workflows } = parts
    const models = (): ModelStatus[] =>
      management.list().filter(({ name }) => registry.ownerOf(name) === undefined)
    return { urls, logger, models, workflows: () => workflows.list(), close }
  } catch (error) {
    await close()
    throw error
  } finally {
    signal?.removeEventListener('abort', abort)
  }
}

async function startUp(
  surroundings: Surroundings,
  parts: Parts,
  extras: StartupExtras,
  listen: () => Promise<Urls>,
): Promise<Urls> {
  const { config, logger, signal } = surroundings
  const models = await prepareStartupModels(
    config.load_models ?? [],
    extras,
    parts.modelSources,
    parts.intake,
  )
  signal.throwIfAborted()
  // The workers load while the ports open; requests that come early wait in the queues.
  const { warm, finishDrains } = await boot({
    ...surroundings,
    ...parts,
    models,
    workflowEntries: config.load_workflows ?? [],
  })
  const resumeJobs = await parts.jobs.findUnfinished()
  signal.throwIfAborted()
  const urls = await listen()
  const addresses = Object.entries(urls).filter(([, url]) => url !== undefined)
  logger.info(urls, `Listening: ${addresses.map(([api, url]) => `${api} on ${url}`).join(', ')}.`)
  signal.throwIfAborted()
  await Promise.race([warm, new Promise((done) => signal.addEventListener('abort', done))])
  signal.throwIfAborted()
  resumeJobs()
  finishDrains()
  parts.inference.enter('serving')
  logger.info('Ready.')
  return urls
}

/** From the outside in: each part closes once nothing can call it any more. */
async function shutDown(parts: Parts, ports: Ports): Promise<void> {
  parts.inference.enter('stopping')
  parts.registrations.stop()
  parts.registry.flush()
  await Promise.all([ports.close(), parts.jobs.park()])
  await parts.jobs.close()
  await parts.workflowRegistry.close()
  await parts.registry.close()
  await parts.scratch.close()
}

function announce(
  config: ServerConfig,
  { limits }: Budget,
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
  const modelApi = `The model API is ${config.enable_model_api ? 'on' : 'off'}.`
  if (!config.disable_token_authorization) {
    logger.info(`Tokens are on; the keys are in ${keyFile}. ${modelApi}`)
  } else if ([config.inference_address, config.management_address].every(isLoopback)) {
    logger.info(`Tokens are off, on loopback only. ${modelApi}`)
  } else {
    logger.warn(`Tokens are off, and other machines can connect. ${modelApi}`)
  }
}
