import { resolve } from 'node:path'
import type { ServerConfig } from '../config/server-config.js'
import { systemClock } from '../core/clock.js'
import { explain } from '../core/errors.js'
import { redactUrl } from '../formats/redact.js'
import { Budget } from '../models/budget.js'
import { createModelLoader } from '../models/model-loader.js'
import { createModelIntake } from '../service/model-intake.js'
import { prepareStartupModels } from '../service/startup.js'
import { createModelSources } from '../sources/model-sources.js'
import type { GpuInventory } from '../system/gpus.js'
import { readMachineLimits } from '../system/limits.js'
import { ScratchSpace } from '../system/scratch.js'
import { Metrics } from '../telemetry/metrics.js'
import type { Finding } from './finding.js'
import { quietLogger } from './quiet-logger.js'

const topic = 'models'
const remoteSource = /(?:^|=)\s*((?:https?|hf):\/\/.*)/i

/**
 * Takes the local models named at start through the server's own steps, up to where it would start
 * their workers. Nothing is downloaded, and no weights are loaded.
 */
export async function checkStartupModels(
  config: ServerConfig,
  gpus: GpuInventory,
): Promise<Finding[]> {
  const findings: Finding[] = []
  const scratch = new ScratchSpace(resolve(config.state_dir))
  const sources = createModelSources({
    modelStore: config.model_store,
    allowedUrls: config.allowed_urls,
    scratch,
    logger: quietLogger,
    env: process.env,
    onProgress: () => {},
  })
  const load = createModelLoader({
    budget: new Budget(readMachineLimits()),
    clock: systemClock,
    gpus,
    scratch,
    numberOfGpu: config.number_of_gpu,
    firstWorkerId: config.initial_worker_port,
    decodeBodies: config.decode_input_request,
    maxResponseBytes: config.max_response_size,
    loggerFor: () => quietLogger,
    observe: (name, version, status) =>
      new Metrics().observeModel(name, version, status, quietLogger),
  })
  const intake = createModelIntake({
    config,
    sources,
    load,
    signal: new AbortController().signal,
    loggerFor: (name) => ({
      ...quietLogger,
      warn: (text) => findings.push({ status: 'warn', topic, text: `${name}: ${text}` }),
    }),
  })

  for (const entry of config.load_models ?? []) {
    const url = remoteSource.exec(entry)?.[1]
    if (url !== undefined) {
      const text = `${redactUrl(url)} is fetched at start, and was not checked.`
      findings.push({ status: 'absent', topic, text })
      continue
    }
    try {
      for (const candidate of await prepareStartupModels([entry], {}, sources, intake)) {
        await candidate.discard()
        const text = `${candidate.name} ${candidate.version}: its files and settings are in order.`
        findings.push({ status: 'ok', topic, text })
      }
    } catch (error) {
      findings.push({ status: 'fail', topic, text: explain(error) })
    }
  }
  await scratch.close()
  return findings
}
