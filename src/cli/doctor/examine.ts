import { accessSync, constants, existsSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { loadCertificate } from '../../api/access/certificate.js'
import { chooseAccess } from '../../api/access/choose-access.js'
import { listStore } from '../../artifacts/sources/store.js'
import { readMetricsConfig } from '../../base/config/metrics-config.js'
import {
  type GivenKey,
  type ServerConfig,
  suppliesKeys,
  usesHttps,
} from '../../base/config/server-config.js'
import { isServerKey, serverKeys } from '../../base/config/server-keys.js'
import { systemClock } from '../../base/core/clock.js'
import { explain, messageOf, ServeError } from '../../base/core/errors.js'
import { quietLogger } from '../../base/core/logger.js'
import { absolutePlace, keyFileName } from '../../base/formats/paths.js'
import { findGpus } from '../../base/system/gpus.js'
import type { StartupExtras } from '../../control/start-list.js'
import { checkArchives } from './archives.js'
import type { Finding, Verdict } from './finding.js'
import { checkJobStore } from './job-store.js'
import { checkBudget, checkVersions } from './machine.js'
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
  if (config.metrics_config !== undefined) yield await about('metrics_yaml', checkMetrics(config))
  yield* await checkPorts(config)
  if (usesHttps(config)) yield await about('https', checkCertificate(config))
  yield await about('tokens', checkTokens(config))
  yield { topic: 'state_dir', ...checkStateDir(resolve(config.state_dir)) }
  yield* await checkJobStore(config)
  // If a model named at start needs the store, that model's own line fails.
  yield await about('model_store', checkModelStore(config.model_store), 'warn')
  yield* checkArchives(config, extras, gpus)
}

/** A check that rejects is a finding too. */
function about(
  topic: string,
  check: Promise<Verdict>,
  ifBroken: Finding['status'] = 'fail',
): Promise<Finding> {
  return check.then(
    (verdict) => ({ topic, ...verdict }),
    (error: unknown) => ({ status: ifBroken, topic, text: explain(error) }),
  )
}

/** What becomes of each key that was given. The config's notes cover those with no effect. */
function* describeConfig(config: ServerConfig): Generator<Finding> {
  const topic = 'config'
  const { file, given, notes } = config
  const origin = file === undefined ? 'No config file is in use' : `Read ${file}`
  yield { status: 'ok', topic, text: `${origin}. "ortserve config" prints every setting.` }
  for (const { level, message } of notes)
    yield { status: level === 'warn' ? 'warn' : 'ok', topic, text: message }
  for (const key of given)
    if (!key.isNoted) yield { status: 'ok', topic, text: describeKey(key, config) }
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

async function checkMetrics(config: ServerConfig): Promise<Verdict> {
  const { list, notes } = await readMetricsConfig(config)
  const others = list.detectsOthers ? 'taken too' : 'dropped'
  const text = `${config.metrics_config} gives ${list.server.length} of the server's metrics and ${list.model.length} of the handlers'. A handler's others are ${others}.`
  const details = notes.map(({ message }) => message)
  return { status: details.length > 0 ? 'warn' : 'ok', text, details }
}

async function checkModelStore(store: string | undefined): Promise<Verdict> {
  if (store === undefined)
    return { status: 'absent', text: 'Not set. "ortserve serve SOURCE" needs none.' }
  const { length } = await listStore(store)
  const text = `${absolutePlace(store)} holds ${length} model${length === 1 ? '' : 's'}.`
  return { status: 'ok', text }
}

function checkStateDir(folder: string): Verdict {
  const obstacle = obstacleToWriting(folder)
  if (obstacle === undefined) return { status: 'ok', text: `${folder} is writable.` }
  const text = `${obstacle}. Archives and your own handlers need it: set state_dir to a writable folder.`
  return { status: 'warn', text }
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

async function checkTokens(config: ServerConfig): Promise<Verdict> {
  if (config.disable_token_authorization) return { status: 'ok', text: 'Off.' }
  if (suppliesKeys(config)) {
    await chooseAccess(config, systemClock, quietLogger)
    return { status: 'ok', text: 'On, with the supplied keys.' }
  }
  const obstacle = obstacleToWriting(process.cwd())
  if (obstacle === undefined) return { status: 'ok', text: `On; the keys go to ${keyFileName()}.` }
  const text = `Cannot write ${keyFileName()}: ${obstacle}. Start in a writable folder, supply keys, or use --disable-token-auth.`
  return { status: 'fail', text }
}

async function checkCertificate(config: ServerConfig): Promise<Verdict> {
  let verdict: Verdict = { status: 'ok', text: 'The key and the certificate are in order.' }
  const warn = (text: unknown): void => {
    verdict = { status: 'warn', text: String(text) }
  }
  await loadCertificate(config, systemClock, { ...quietLogger, warn })
  return verdict
}
