import type { ServerConfig } from '../config/server-config.js'
import { serverKeys } from '../config/server-keys.js'
import { explain, ServeError } from '../core/errors.js'
import type { StartupExtras } from '../service/startup.js'
import { findGpus } from '../system/gpus.js'
import { checkCertificate, checkTokens } from './access.js'
import { checkArchives } from './archives.js'
import type { Finding } from './finding.js'
import { checkModelStore, checkStateDir } from './folders.js'
import { checkJobStore } from './job-store.js'
import { describeConfig } from './keys.js'
import { checkBudget, checkVersions } from './machine.js'
import { checkMetricsFile } from './metrics.js'
import { checkPorts } from './ports.js'
import { checkProviders, describeGpus } from './providers.js'
import { checkInterpreter } from './python.js'

/** Gives each finding as it is made. With a broken config, the machine is still examined. */
export async function* examine(
  loadConfig: () => Promise<ServerConfig>,
  extras: StartupExtras,
): AsyncGenerator<Finding> {
  const gpus = findGpus(process.env)
  let config: ServerConfig | undefined
  let configProblem = ''
  try {
    config = await loadConfig()
  } catch (error) {
    if (error instanceof ServeError && error.code === 'USAGE') throw error
    configProblem = explain(error)
  }

  yield* checkVersions()
  yield checkBudget(config?.cpu_budget)
  yield describeGpus(gpus)
  yield* checkProviders(gpus, config?.number_of_gpu)
  yield await checkInterpreter(config?.python ?? serverKeys.python.fallback)
  if (config === undefined) {
    yield { status: 'fail', topic: 'config', text: configProblem }
    return
  }
  yield* describeConfig(config)
  yield* await checkMetricsFile(config)
  yield* await checkPorts(config)
  yield* await checkCertificate(config)
  yield await checkTokens(config)
  yield checkStateDir(config.state_dir)
  yield* await checkJobStore(config)
  yield await checkModelStore(config.model_store)
  yield* checkArchives(config, extras, gpus)
}
