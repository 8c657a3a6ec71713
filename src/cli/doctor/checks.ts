import { createRequire } from 'node:module'
import type { ServerConfig } from '../../base/config/server-config.js'
import { serverKeys } from '../../base/config/server-keys.js'
import { explain, messageOf, ServeError } from '../../base/core/errors.js'
import { formatBytes } from '../../base/formats/messages.js'
import { findGpus } from '../../base/system/gpus.js'
import { readMachineLimits } from '../../base/system/limits.js'
import { ownPackage } from '../../base/system/package.js'
import type { StartupExtras } from '../../control/start-list.js'
import { checkPython } from '../../serving/workers/python-interpreter.js'
import { counted } from '../status-line.js'
import { checkArchives } from './archives.js'
import { checkConfig } from './config.js'
import { absent, type Finding, fail, ok, warn } from './finding.js'
import { checkProviders } from './providers.js'

/** Yields each finding as it is made. With a broken config, the machine is still checked. */
export async function* runChecks(
  loading: Promise<ServerConfig>,
  extras: StartupExtras,
): AsyncGenerator<Finding> {
  let configError: unknown
  const config = await loading.catch((error: unknown) => {
    if (error instanceof ServeError && error.code === 'USAGE') throw error
    configError = error
    return undefined
  })
  const gpus = findGpus(process.env)
  yield* checkVersions()
  yield checkBudget(config?.cpu_budget)
  yield* checkProviders(gpus, config?.number_of_gpu)
  yield await checkInterpreter(config?.python ?? serverKeys.python.default)
  if (config === undefined) return yield fail('config', explain(configError))
  yield* checkConfig(config)
  yield* checkArchives(config, extras, gpus)
}

function* checkVersions(): Generator<Finding> {
  const { version } = createRequire(import.meta.url)('onnxruntime-node/package.json')
  yield ok('ortserve', `${ownPackage.version}, with ONNX Runtime ${version}.`)
  const oldest = ownPackage.engines.node.replace('>=', '')
  const isRecent = process.versions.node.localeCompare(oldest, 'en', { numeric: true }) >= 0
  const node = `${process.version} on ${process.platform}/${process.arch}`
  yield isRecent
    ? ok('node', `${node}.`)
    : warn('node', `${node} is too old. Install ${oldest} or later.`)
}

function checkBudget(cpuBudget: number | undefined): Finding {
  const { cpus: available, memoryBytes } = readMachineLimits()
  const cpus = cpuBudget ?? available
  const budget = `${counted(cpus, 'CPU')} and ${formatBytes(memoryBytes)} of memory for all models.`
  if (cpus <= available) return ok('budget', budget)
  return warn('budget', `${budget} This process may use only ${available}; lower cpu_budget.`)
}

/** A model that needs what is missing says so itself. */
async function checkInterpreter(interpreter: string): Promise<Finding> {
  try {
    const { version, executable, packages } = await checkPython(interpreter, [])
    const states = (['torchserve', 'torch'] as const).map((name) =>
      packages[name] === undefined ? `without ${name}` : `with ${name} ${packages[name]}`,
    )
    return ok('python', `${version} at ${executable}, ${states.join(' and ')}.`)
  } catch (error) {
    return absent('python', `${messageOf(error)} Only Python handlers need it.`)
  }
}
