import { resolve } from 'node:path'
import { Ports, type Urls } from './api/ports.js'
import { isLoopback } from './config/address.js'
import type { ServerConfig } from './config/server-config.js'
import { systemClock as clock } from './core/clock.js'
import type { Logger } from './core/logger.js'
import type { Candidate, ModelStatus } from './core/servable.js'
import { Budget } from './models/budget.js'
import { createModelLoader } from './models/model-loader.js'
import { Registry } from './registry/registry.js'
import { Access } from './service/access.js'
import { InferenceService } from './service/inference-service.js'
import { ManagementService } from './service/management-service.js'
import { createModelIntake } from './service/model-intake.js'
import { prepareStartupModels, type StartupExtras } from './service/startup.js'
import { createModelSources } from './sources/model-sources.js'
import { findGpus } from './system/gpus.js'
import { readMachineLimits } from './system/limits.js'
import { ScratchSpace } from './system/scratch.js'
import { openLog } from './telemetry/log.js'
import { Metrics } from './telemetry/metrics.js'
import { createProgressDisplay, formatBytes } from './telemetry/progress.js'

export interface App {
  readonly urls: Urls
  readonly logger: Logger
  models(): ModelStatus[]
  /** Answers what was accepted, and frees everything. Safe to call twice. */
  close(): Promise<void>
}

const keyFile = 'key_file.json'

/**
 * Builds the parts and connects them. Resolves once the ports are open and the models named at start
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
  const loggerFor = (model: string, version: string): Logger => logger.child({ model, version })
  const machine = readMachineLimits()
  const budget = new Budget({ ...machine, cpus: config.cpu_budget ?? machine.cpus })
  const gpus = findGpus(process.env)
  announce(config, budget, gpus.nvidiaCount, logger)

  const stopping = new AbortController()
  const scratch = new ScratchSpace(resolve(config.state_dir))
  const metrics = new Metrics()
  const registry = new Registry()
  const sources = createModelSources({
    modelStore: config.model_store,
    allowedUrls: config.allowed_urls,
    scratch,
    logger,
    env: process.env,
    onProgress: createProgressDisplay(logger),
  })
  const load = createModelLoader({
    budget,
    clock,
    gpus,
    scratch,
    loggerFor,
    numberOfGpu: config.number_of_gpu,
    firstWorkerId: config.initial_worker_port,
    decodeBodies: config.decode_input_request,
    maxResponseBytes: config.max_response_size,
    observe: (name, version, status) =>
      metrics.observeModel(name, version, status, loggerFor(name, version)),
  })
  const intake = createModelIntake({ config, sources, load, loggerFor, signal: stopping.signal })
  const inference = new InferenceService(registry)
  const management = new ManagementService({
    registry,
    intake,
    clock,
    loggerFor,
    isModelApiEnabled: config.enable_model_api,
    unregisterTimeoutMs: config.unregister_model_timeout * 1000,
  })
  const access = config.disable_token_authorization
    ? undefined
    : new Access(resolve(keyFile), config.token_expiration_min * 60_000, clock)
  const ports = new Ports({ config, logger, access, inference, management, metrics })

  let closed: Promise<void> | undefined
  const close = (): Promise<void> => {
    closed ??= (async () => {
      inference.enter('stopping')
      stopping.abort()
      registry.flush()
      await ports.close()
      await registry.close()
      await scratch.close()
      await log.close()
    })()
    return closed
  }

  const start = async (): Promise<Urls> => {
    const candidates = await prepareStartupModels(config.load_models ?? [], extras, sources, intake)
    stopping.signal.throwIfAborted()
    // The workers load while the ports open; requests that come early wait in the queues.
    const warm = admitAll(candidates, management)
    warm.catch(() => {})
    const urls = await ports.listen()
    access?.publish()
    const addresses = Object.entries(urls).filter(([, url]) => url !== undefined)
    logger.info(urls, `Listening: ${addresses.map(([api, url]) => `${api} on ${url}`).join(', ')}.`)
    await Promise.race([
      warm,
      new Promise((done) => stopping.signal.addEventListener('abort', done)),
    ])
    stopping.signal.throwIfAborted()
    inference.enter('serving')
    return urls
  }

  const abort = (): void => stopping.abort()
  signal?.addEventListener('abort', abort)
  try {
    const urls = await start()
    logger.info('Ready.')
    return { urls, logger, models: () => management.list(), close }
  } catch (error) {
    await close()
    throw error
  } finally {
    signal?.removeEventListener('abort', abort)
  }
}

async function admitAll(
  candidates: readonly Candidate[],
  management: ManagementService,
): Promise<void> {
  await Promise.all(candidates.map(async (candidate) => management.admit(candidate).ready))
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
