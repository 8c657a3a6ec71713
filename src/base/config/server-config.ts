// Merges the config file, the flags and the variables into the server's frozen config.

import { deepFreeze } from '../core/collections.js'
import { ServeError } from '../core/errors.js'
import { flag, readValue } from '../core/values.js'
import { redactUrlsIn, suggest } from '../formats/messages.js'
import { isLoopback } from './address.js'
import {
  isOpenToNetwork,
  keyedAddresses,
  patternBelow,
  storeUrls,
  suppliedKeySettings,
  usesHttps,
} from './exposure.js'
import type { Note } from './model-config.js'
import { parseModelsJson, type VersionSettings } from './models-json.js'
import { type Entry, readPropertiesFile } from './properties.js'
import {
  type InvocationSettings,
  invocationSettings,
  multiModelFolder,
  sageMakerEntries,
} from './sagemaker.js'
import {
  isServerKey,
  keysByName,
  knownKeys,
  noteOnInertKey,
  type PlainValues,
  type ServerValues,
} from './server-keys.js'
import { findStateFolder } from './state-folder.js'
import {
  type FoundSnapshot,
  findSnapshot,
  inheritSettings,
  parseModelSnapshot,
  type SavedModel,
  snapshotFolderOf,
} from './torchserve-snapshot.js'

export interface ConfigInput {
  readonly file: string | undefined
  readonly flags: readonly Entry[]
  readonly env: NodeJS.ProcessEnv
  /** Whether `TS_*` variables may set keys at all. */
  readonly useVariables: boolean
  /** Models named one by one, as `[NAME=]SOURCE`. They replace `load_models`. */
  readonly models: readonly string[]
  /** The models came as bare sources: the quick start, which needs no token on loopback. */
  readonly isQuickStart: boolean
  /** Replace the defaults of `serverKeys`. */
  readonly defaults?: readonly Entry[]
  /** No config file was named, which is when TorchServe looks for its newest snapshot. */
  readonly seeksSnapshot?: boolean
}

export interface ServerConfig extends PlainValues {
  readonly file: string | undefined
  readonly models: readonly VersionSettings[]
  readonly model_snapshot: readonly SavedModel[] | undefined
  /** The snapshot in TorchServe's format that was found in its log folder. */
  readonly foundSnapshot: FoundSnapshot | undefined
  /** Where to write such snapshots, if anywhere. */
  readonly snapshotFolder: string | undefined
  /** Where to note `state_dir`, so that a start from another folder finds it. */
  readonly stateLinks: readonly string[]
  readonly job_queue_bytes: number
  readonly invocations: InvocationSettings
  /** What the route of a multi-model endpoint may load. */
  readonly multiModelUrls: readonly RegExp[]
  /** The effective value of each key that has one, as text, and where it came from. */
  readonly entries: readonly Entry[]
  /** Each key that the file, a flag or a variable gives, whether or not it counts. */
  readonly given: readonly GivenKey[]
  readonly notes: readonly Note[]
}

export interface GivenKey extends Pick<Entry, 'key' | 'origin'> {
  readonly isBlank: boolean
  /** One of the notes says why it has no effect. */
  readonly isNoted: boolean
}

const defaultQueueBytes = 256 * 2 ** 20

/** The entry that wins for each key so far, and the notes on those that have no effect. */
class Layers {
  readonly chosen = new Map<string, Entry>()
  readonly skipped = new Set<Entry>()
  readonly notes: Note[] = []

  /** Each outranks what came before. */
  add(...entries: readonly Entry[]): void {
    for (const entry of entries) this.chosen.set(entry.key, entry)
  }

  skip(entry: Entry, note: Note | undefined): void {
    if (note === undefined) return
    this.skipped.add(entry)
    this.notes.push(note)
  }

  isDefault(key: keyof ServerValues): boolean {
    return this.chosen.get(key)?.origin === 'default'
  }

  parse(): { -readonly [Key in keyof ServerValues]: ServerValues[Key] } {
    const values = [...keysByName].map(([key, { type, isSecret }]) => {
      const entry = this.chosen.get(key)
      return [key, entry && readValue(type, entry.value, key, entry.origin, isSecret)]
    })
    return Object.fromEntries(values)
  }
}

/** Highest first: `TS_*` variables, flags, the file or else a found snapshot, the defaults. */
export async function loadServerConfig(input: ConfigInput): Promise<ServerConfig> {
  const { file, env } = input
  const layers = new Layers()
  const { chosen, notes } = layers
  const fromFile = file === undefined ? [] : await readPropertiesFile(file, env)
  rejectRepeatedKeys(fromFile)
  const written = [...fromFile, ...input.flags]
  const given = [...written, ...(input.useVariables ? allowedVariables(input, written, notes) : [])]
  const sageMaker = sageMakerEntries(input, given)

  for (const [key, { default: value }] of keysByName)
    if (value) layers.add({ key, value, origin: 'default' })
  layers.add(...(input.defaults ?? []), ...sageMaker.defaults)
  for (const entry of new Map(given.map((it) => [it.key, it])).values()) {
    if (!isServerKey(entry.key)) layers.skip(entry, noteOnInertKey(entry))
    else if (entry.value !== '') layers.add(entry)
  }
  layers.add(...sageMaker.overrides)
  const folder = snapshotFolderOf(env)
  const usesSnapshots = !layers.parse().no_config_snapshots
  const found = usesSnapshots && input.seeksSnapshot ? await findSnapshot(folder, notes) : undefined
  if (found) layers.add(...inheritSettings(found, file, chosen, notes))
  dropSupersededList(fromFile, layers)

  const values = layers.parse()
  if (input.models.length > 0 && chosen.get('load_models')?.origin !== 'TS_LOAD_MODELS') {
    values.load_models = input.models
    layers.add({ key: 'load_models', value: input.models.join(','), origin: 'command line' })
  }
  settleAccess(input, values, layers)
  const models = parseModelsJson(chosen.get('models'))
  const savedModels = parseModelSnapshot(chosen.get('model_snapshot'))
  const { linked, links } = await findStateFolder(file, values, env, notes)
  if (linked !== undefined) {
    values.state_dir = linked
    layers.add({ key: 'state_dir', value: linked, origin: 'where this config first started' })
  }
  // SageMaker's routes take no token, whatever the others do.
  const isOpenOnLoopback =
    values.disable_token_authorization && isLoopback(values.inference_address)
  const isStoreOnly = layers.isDefault('allowed_urls') && !isOpenOnLoopback
  return deepFreeze({
    ...values,
    job_queue_bytes:
      values.job_queue_bytes ?? Math.max(defaultQueueBytes, 4 * values.max_request_size),
    stateLinks: links,
    invocations: invocationSettings(env, values.sagemaker),
    multiModelUrls: [
      patternBelow(multiModelFolder(env)),
      ...(isStoreOnly ? storeUrls(values) : values.allowed_urls),
    ],
    models,
    model_snapshot: savedModels,
    foundSnapshot: found?.snapshot,
    snapshotFolder: usesSnapshots && env.LOG_LOCATION && !input.isQuickStart ? folder : undefined,
    file,
    entries: [...chosen.values()].map(withoutSecrets),
    given: given
      // An unknown key may be a secret on a line of its own.
      .filter(({ key }) => knownKeys.includes(key))
      .map((it) => ({
        key: it.key,
        origin: it.origin,
        isBlank: it.value === '',
        isNoted: layers.skipped.has(it),
      })),
    notes,
  })
}

/** Adjusts the defaults of tokens and of `allowed_urls` to who can reach the server. */
function settleAccess(
  input: ConfigInput,
  values: ReturnType<Layers['parse']>,
  layers: Layers,
): void {
  const key = 'disable_token_authorization'
  const supplied = suppliedKeySettings.map((it) => layers.chosen.get(it)).find(Boolean)
  const isLocal = [...keyedAddresses(values), values.metrics_address].every(isLoopback)
  if (
    input.isQuickStart &&
    input.file === undefined &&
    isLocal &&
    !supplied &&
    layers.isDefault(key)
  ) {
    values[key] = true
    layers.add({ key, value: 'true', origin: 'quick start on loopback' })
  }
  // Whoever supplies keys believes that the server is closed.
  if (supplied && values[key]) {
    const message = `${supplied.origin}: ${supplied.key} would have no effect, because ${layers.chosen.get(key)?.origin} turns tokens off`
    throw new ServeError('INVALID_CONFIG', message, 'Remove one of the two.')
  }
  if (layers.isDefault('allowed_urls') && isOpenToNetwork(values)) {
    values.allowed_urls = storeUrls(values)
    const value = values.allowed_urls.map(({ source }) => `${source}.*`).join(',')
    layers.add({ key: 'allowed_urls', value, origin: 'default' })
    const message =
      'Other machines can register models with no token, so only what is in the store is allowed. Set allowed_urls to allow more.'
    layers.notes.push({ level: 'info', message })
  }
  if (usesHttps(values)) return
  for (const tlsKey of ['keystore', 'keystore_pass', 'private_key_file', 'certificate_file']) {
    const entry = layers.chosen.get(tlsKey)
    const message = `${entry?.origin}: ${tlsKey} has no effect, because no address starts with https://.`
    if (entry !== undefined) layers.skip(entry, { level: 'warn', message })
  }
}

/** A snapshot that TorchServe wrote still has the `load_models` of its first start. */
function dropSupersededList(fromFile: readonly Entry[], layers: Layers): void {
  const [list, snapshot] = [layers.chosen.get('load_models'), layers.chosen.get('model_snapshot')]
  if (!list || !snapshot || !fromFile.includes(list) || !fromFile.includes(snapshot)) return
  layers.chosen.delete(list.key)
  const message = `${list.origin}: load_models has no effect beside model_snapshot, as in TorchServe. Name further models with --models.`
  layers.skip(list, { level: 'warn', message })
}

/** An entry as it may be printed. */
function withoutSecrets(entry: Entry): Entry {
  const { key, value } = entry
  if (keysByName.get(key)?.isSecret) return { ...entry, value: '(hidden)' }
  if (!key.startsWith('load_') && key !== 'otlp_endpoint') return entry
  return { ...entry, value: value.split(',').map(redactUrlsIn).join(',') }
}

function rejectRepeatedKeys(entries: readonly Entry[]): void {
  const last = new Map(entries.map((entry) => [entry.key, entry]))
  for (const { key, value, origin } of entries) {
    if (!isServerKey(key) || last.get(key)?.value === value) continue
    throw new ServeError(
      'INVALID_CONFIG',
      `${origin}: ${key} is given twice`,
      `It is also at ${last.get(key)?.origin}. Keep one of them.`,
    )
  }
}

const protocolVariable = 'TS_OPEN_INFERENCE_PROTOCOL'

/** The `TS_*` variables that have a value, under the keys that they set. */
function readVariables(env: NodeJS.ProcessEnv): Entry[] {
  return Object.entries(env).flatMap(([origin, raw = '']) => {
    const [value, whole] = [raw.trim(), origin.toLowerCase()]
    if (!origin.startsWith('TS_') || origin === 'TS_CONFIG_FILE' || value === '') return []
    if (origin === 'TS_TOKEN_EXPIRATION_TIME_MIN')
      return { key: 'token_expiration_min', value, origin }
    const key = knownKeys.includes(whole) ? whole : whole.slice(3)
    // KServe sets this one to the name of a protocol.
    return {
      key,
      value: origin === protocolVariable ? `${/^(oip|true)$/i.test(value)}` : value,
      origin,
    }
  })
}

/** As in TorchServe, a config file must opt in to variables, and again to `TS_ALLOWED_URLS`. */
function allowedVariables(input: ConfigInput, written: readonly Entry[], notes: Note[]): Entry[] {
  const isOn = (key: string): boolean =>
    flag.parse(written.findLast((entry) => entry.key === key)?.value) === true
  const missingSwitch = (key: string): string | undefined => {
    // Skipping these could leave a server open that its operator believes closed.
    if (key === 'inference_keys' || key === 'management_keys') return undefined
    // It holds a password, so it comes from a secret and not from the file.
    if (key === 'job_store') return undefined
    if (input.file !== undefined && !isOn('enable_envvars_config')) return 'enable_envvars_config'
    if (key === 'allowed_urls' && !isOn('use_env_allowed_urls')) return 'use_env_allowed_urls'
    return undefined
  }
  return readVariables(input.env).filter(({ key, origin }) => {
    // Other programs use the prefix too: ts-node and Tailscale, for two.
    if (suggest(key, knownKeys) === undefined) return false
    if (origin === protocolVariable) return true
    const missing = missingSwitch(key)
    if (missing === undefined) return true
    notes.push({ level: 'warn', message: `${origin} is not read without ${missing}=true.` })
    return false
  })
}
