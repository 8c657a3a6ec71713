import { accessSync, constants, existsSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { loadCertificate } from '../access/certificate.js'
import { chooseAccess } from '../access/choose-access.js'
import { readMetricsConfig } from '../config/metrics-config.js'
import {
  type GivenKey,
  type ServerConfig,
  suppliesKeys,
  usesHttps,
} from '../config/server-config.js'
import { isServerKey, serverKeys } from '../config/server-keys.js'
import { systemClock } from '../core/clock.js'
import { explain, messageOf, ServeError } from '../core/errors.js'
import { keyFileName } from '../formats/key-file-names.js'
import { absolutePlace } from '../formats/paths.js'
import type { StartupExtras } from '../service/startup.js'
import { listStore } from '../sources/store.js'
import { findGpus } from '../system/gpus.js'
import { checkArchives } from './archives.js'
import type { Finding } from './finding.js'
import { checkJobStore } from './job-store.js'
import { checkBudget, checkVersions } from './machine.js'
import { checkPorts } from './ports.js'
import { checkProviders, describeGpus } from './providers.js'
import { checkInterpreter } from './python.js'
import { quietLogger } from './quiet-logger.js'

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

/** What becomes of each key that was given. The config's notes cover those with no effect. */
function describeConfig(config: ServerConfig): Finding[] {
  const topic = 'config'
  const { file, given, notes } = config
  const origin = file === undefined ? 'No config file is in use' : `Read ${file}`
  return [
    { status: 'ok', topic, text: `${origin}. "ortserve config" prints every setting.` },
    ...notes.map(
      ({ level, message }): Finding => ({
        status: level === 'warn' ? 'warn' : 'ok',
        topic,
        text: message,
      }),
    ),
    ...given
      .filter(({ isNoted }) => !isNoted)
      .map((key): Finding => ({ status: 'ok', topic, text: describeKey(key, config) })),
  ]
}

function describeKey({ key, origin, isBlank }: GivenKey, { entries }: ServerConfig): string {
  const subject = `${origin}: ${key}`
  if (!isServerKey(key)) return `${subject} is not needed.`
  if (isBlank) return `${subject} is blank, so it sets nothing.`
  const winner = entries.find((entry) => entry.key === key)
  return winner === undefined || winner.origin === origin
    ? `${subject} applies.`
    : `${subject} has no effect, because it is also set by ${winner.origin}.`
}

async function checkMetricsFile(config: ServerConfig): Promise<Finding[]> {
  if (config.metrics_config === undefined) return []
  const topic = 'metrics_yaml'
  try {
    const { list, notes } = await readMetricsConfig(config)
    const others = list.detectsOthers ? 'taken too' : 'dropped'
    const text = `${config.metrics_config} gives ${list.server.length} of the server's metrics and ${list.model.length} of the handlers'. A handler's others are ${others}.`
    const details = notes.map(({ message }) => message)
    return [{ status: details.length > 0 ? 'warn' : 'ok', topic, text, details }]
  } catch (error) {
    return [{ status: 'fail', topic, text: explain(error) }]
  }
}

async function checkModelStore(store: string | undefined): Promise<Finding> {
  const topic = 'model_store'
  if (store === undefined) {
    return { status: 'absent', topic, text: 'Not set. "ortserve serve SOURCE" needs none.' }
  }
  try {
    const { length } = await listStore(store)
    const text = `${absolutePlace(store)} holds ${length} model${length === 1 ? '' : 's'}.`
    return { status: 'ok', topic, text }
  } catch (error) {
    // If a model named at start needs the store, that model's own line fails.
    return { status: 'warn', topic, text: explain(error) }
  }
}

function checkStateDir(stateDir: string): Finding {
  const topic = 'state_dir'
  const obstacle = obstacleToWriting(resolve(stateDir))
  if (obstacle === undefined)
    return { status: 'ok', topic, text: `${resolve(stateDir)} is writable.` }
  const text = `${obstacle}. Archives and your own handlers need it: set state_dir to a writable folder.`
  return { status: 'warn', topic, text }
}

/** A folder that does not exist yet is judged by the nearest one above it. */
function obstacleToWriting(folder: string): string | undefined {
  if (!existsSync(folder) && dirname(folder) !== folder) return obstacleToWriting(dirname(folder))
  try {
    accessSync(folder, constants.W_OK)
    return statSync(folder).isDirectory() ? undefined : `${folder} is not a folder`
  } catch (error) {
    return messageOf(error)
  }
}

async function checkTokens(config: ServerConfig): Promise<Finding> {
  const topic = 'tokens'
  if (config.disable_token_authorization) return { status: 'ok', topic, text: 'Off.' }
  if (suppliesKeys(config)) {
    return chooseAccess(config, systemClock, quietLogger).then(
      () => ({ status: 'ok', topic, text: 'On, with the supplied keys.' }),
      (error: unknown) => ({ status: 'fail', topic, text: explain(error) }),
    )
  }
  const obstacle = obstacleToWriting(process.cwd())
  if (obstacle === undefined)
    return { status: 'ok', topic, text: `On; the keys go to ${keyFileName()}.` }
  const text = `Cannot write ${keyFileName()}: ${obstacle}. Start in a writable folder, supply keys, or use --disable-token-auth.`
  return { status: 'fail', topic, text }
}

async function checkCertificate(config: ServerConfig): Promise<Finding[]> {
  if (!usesHttps(config)) return []
  const topic = 'https'
  let finding: Finding = { status: 'ok', topic, text: 'The key and the certificate are in order.' }
  const warn = (text: unknown): void => {
    finding = { status: 'warn', topic, text: String(text) }
  }
  try {
    await loadCertificate(config, systemClock, { ...quietLogger, warn })
    return [finding]
  } catch (error) {
    return [{ status: 'fail', topic, text: explain(error) }]
  }
}
