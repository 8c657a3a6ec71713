// Checks the config's keys, and the files, ports and stores that it names.
import { accessSync, constants, existsSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { loadCertificate } from '../../api/access/certificate.js'
import { chooseAccess } from '../../api/access/keys.js'
import { listStore } from '../../artifacts/sources/store.js'
import { suppliesKeys, usesHttps } from '../../base/config/exposure.js'
import { readMetricsConfig } from '../../base/config/metrics-config.js'
import type { GivenKey, ServerConfig } from '../../base/config/server-config.js'
import { isServerKey } from '../../base/config/server-keys.js'
import { systemClock } from '../../base/core/clock.js'
import { explain, messageOf, TransientError } from '../../base/core/errors.js'
import { quietLogger } from '../../base/core/logger.js'
import { absolutePlace, keyFileName } from '../../base/formats/paths.js'
import { counted } from '../status-line.js'
import { absent, type Finding, fail, ok, warn } from './finding.js'
import { checkPorts } from './ports.js'

export async function* checkConfig(config: ServerConfig): AsyncGenerator<Finding> {
  const { file, given, notes } = config
  const origin = file === undefined ? 'No config file is in use' : `Read ${file}`
  yield ok('config', `${origin}. "ortserve config" prints every setting.`)
  for (const { level, message } of notes) yield (level === 'warn' ? warn : ok)('config', message)
  // The notes cover the keys that have no effect.
  for (const key of given) if (!key.isNoted) yield ok('config', describeKey(key, config))

  const run = (topic: string, check: Check, ifBroken = fail): Promise<Finding> =>
    check(topic, config).catch((error: unknown) => ifBroken(topic, explain(error)))
  if (config.metrics_config !== undefined) yield run('metrics_yaml', checkMetrics)
  yield* await checkPorts(config)
  if (usesHttps(config)) yield run('https', checkCertificate)
  yield run('tokens', checkTokens)
  yield run('state_dir', checkStateDir)
  yield* await checkJobStore(config)
  // If a model named at start needs the store, that model's own line fails.
  yield run('model_store', checkModelStore, warn)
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

/** If it rejects, the error becomes the finding. */
type Check = (topic: string, config: ServerConfig) => Promise<Finding>

const checkMetrics: Check = async (topic, config) => {
  const { list, notes } = await readMetricsConfig(config)
  const others = list.detectsOthers ? 'taken too' : 'dropped'
  const text = `${config.metrics_config} gives ${list.server.length} of the server's metrics and ${list.model.length} of the handlers'. A handler's others are ${others}.`
  return (notes.length > 0 ? warn : ok)(
    topic,
    text,
    notes.map(({ message }) => message),
  )
}

const checkCertificate: Check = async (topic, config) => {
  let finding = ok(topic, 'The key and the certificate are in order.')
  const onWarning = (text: unknown): void => {
    finding = warn(topic, String(text))
  }
  await loadCertificate(config, systemClock, { ...quietLogger, warn: onWarning })
  return finding
}

const checkTokens: Check = async (topic, config) => {
  if (config.disable_token_authorization) return ok(topic, 'Off.')
  if (suppliesKeys(config)) {
    await chooseAccess(config, systemClock, quietLogger)
    return ok(topic, 'On, with the supplied keys.')
  }
  const problem = whyUnwritable(process.cwd())
  if (problem === undefined) return ok(topic, `On; the keys go to ${keyFileName()}.`)
  const advice = 'Start in a writable folder, supply keys, or use --disable-token-auth.'
  return fail(topic, `Cannot write ${keyFileName()}: ${problem}. ${advice}`)
}

const checkStateDir: Check = async (topic, config) => {
  const folder = resolve(config.state_dir)
  const problem = whyUnwritable(folder)
  if (problem === undefined) return ok(topic, `${folder} is writable.`)
  const advice = 'Archives and your own handlers need it: set state_dir to a writable folder.'
  return warn(topic, `${problem}. ${advice}`)
}

const checkModelStore: Check = async (topic, { model_store: store }) => {
  if (store === undefined) return absent(topic, 'Not set. "ortserve serve SOURCE" needs none.')
  const { length } = await listStore(store)
  return ok(topic, `${absolutePlace(store)} holds ${counted(length, 'model')}.`)
}

/** A folder that does not exist yet is judged by the nearest one above it. */
function whyUnwritable(folder: string): string | undefined {
  if (!existsSync(folder) && dirname(folder) !== folder) return whyUnwritable(dirname(folder))
  try {
    accessSync(folder, constants.W_OK)
    return statSync(folder).isDirectory() ? undefined : `${folder} is not a folder`
  } catch (error) {
    return messageOf(error)
  }
}

const databaseTimeoutMs = 5000

/** Writes nothing. */
export async function checkJobStore({ job_store: url }: ServerConfig): Promise<Finding[]> {
  if (url === undefined) return []
  const { Database } = await import('../../storage/postgres/database.js')
  const { hasTables } = await import('../../storage/postgres/schema.js')
  const database = new Database(url, 1, databaseTimeoutMs)
  const { name, query } = database
  const topic = 'job_store'
  try {
    if (await hasTables(name, query)) {
      const { length } = await query('SELECT id FROM ortserve_replicas WHERE expires_at > now()')
      return [ok(topic, `${name} is reachable. Replicas that use it now: ${length}.`)]
    }
    const [rights] = await query<{ may: boolean | null }>(
      "SELECT has_schema_privilege(current_schema(), 'CREATE') AS may",
    )
    if (rights?.may) return [ok(topic, `${name} is reachable. The first start makes the tables.`)]
    const text = `${name} is reachable, but this user may not make the tables. Grant it CREATE on the schema.`
    return [fail(topic, text)]
  } catch (error) {
    // The server starts while the database is down.
    return [(error instanceof TransientError ? warn : fail)(topic, explain(error))]
  } finally {
    database.close()
  }
}
