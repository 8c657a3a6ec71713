// Merges the config file, the flags and the variables into the server's frozen config.
import { pathToFileURL } from 'node:url'
import { ServeError } from '../core/errors.js'
import { deepFreeze } from '../core/records.js'
import { flag, readValue } from '../core/values.js'
import { redactUrlsIn, suggest } from '../formats/messages.js'
import { isS3Url } from '../formats/paths.js'
import { type Address, isLoopback, isSecure } from './address.js'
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

/** The keys whose values need no further parsing. */
type PlainValues = Omit<ServerValues, 'models' | 'model_snapshot'>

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

type Skip = (entry: Entry, why: Note) => void

const defaultQueueBytes = 256 * 2 ** 20

/** Highest first: `TS_*` variables, flags, the file or else a found snapshot, the defaults. */
export async function loadServerConfig(input: ConfigInput): Promise<ServerConfig> {
  const notes: Note[] = []
  const fromFile = input.file === undefined ? [] : await readPropertiesFile(input.file, input.env)
  const written = [...fromFile, ...input.flags]
  const variables = input.useVariables ? allowedVariables(input, written, notes) : []

  const chosen = new Map<string, Entry>()
  const choose = (key: string, value: string, origin: string) =>
    chosen.set(key, { key, value, origin })
  for (const [key, it] of keysByName)
    if (it.default !== undefined) choose(key, it.default, 'default')
  const sageMaker = sageMakerEntries(input, [...written, ...variables])
  for (const entry of [...(input.defaults ?? []), ...sageMaker.defaults])
    chosen.set(entry.key, entry)
  const noted = new Set<Entry>()
  const skip: Skip = (entry, note) => {
    noted.add(entry)
    notes.push(note)
  }
  rejectRepeatedKeys(fromFile)
  for (const entry of new Map([...written, ...variables].map((it) => [it.key, it])).values()) {
    if (isServerKey(entry.key)) {
      if (entry.value !== '') chosen.set(entry.key, entry)
      continue
    }
    const note = noteOnInertKey(entry)
    if (note !== undefined) skip(entry, note)
  }
  for (const entry of sageMaker.overrides) chosen.set(entry.key, entry)

  const folder = snapshotFolderOf(input.env)
  const usesSnapshots = !readValues(chosen).no_config_snapshots
  const found = usesSnapshots && input.seeksSnapshot ? await findSnapshot(folder, notes) : undefined
  for (const entry of found ? inheritSettings(found, input.file, chosen, notes) : []) {
    chosen.set(entry.key, entry)
  }
  dropSupersededList(fromFile, chosen, skip)

  const values = { ...readValues(chosen) }
  if (input.models.length > 0 && chosen.get('load_models')?.origin !== 'TS_LOAD_MODELS') {
    values.load_models = input.models
    choose('load_models', input.models.join(','), 'command line')
  }
  const tokenKey = 'disable_token_authorization'
  if (isOpenQuickStart(input, values) && chosen.get(tokenKey)?.origin === 'default') {
    values[tokenKey] = true
    choose(tokenKey, 'true', 'quick start on loopback')
  }
  requireTokensForKeys(values, chosen)
  const isUrlDefault = chosen.get('allowed_urls')?.origin === 'default'
  // SageMaker's routes take no token, whatever the others do.
  const isOpenOnLoopback = values[tokenKey] && isLoopback(values.inference_address)
  if (isUrlDefault && isOpenToNetwork(values)) {
    values.allowed_urls = storeUrls(values)
    const value = values.allowed_urls.map(({ source }) => `${source}.*`).join(',')
    choose('allowed_urls', value, 'default')
    const message =
      'Other machines can register models with no token, so only what is in the store is allowed. Set allowed_urls to allow more.'
    notes.push({ level: 'info', message })
  }
  if (!usesHttps(values)) noteUnusedTlsKeys(chosen, skip)
  const models = parseModelsJson(chosen.get('models'))
  const savedModels = parseModelSnapshot(chosen.get('model_snapshot'))
  const { linked, links } = await findStateFolder(input.file, values, input.env, notes)
  if (linked !== undefined) {
    values.state_dir = linked
    choose('state_dir', linked, 'where this config first started')
  }
  return deepFreeze({
    ...values,
    job_queue_bytes:
      values.job_queue_bytes ?? Math.max(defaultQueueBytes, 4 * values.max_request_size),
    stateLinks: links,
    invocations: invocationSettings(input.env, values.sagemaker),
    multiModelUrls: [
      patternBelow(multiModelFolder(input.env)),
      ...(isUrlDefault && !isOpenOnLoopback ? storeUrls(values) : values.allowed_urls),
    ],
    models,
    model_snapshot: savedModels,
    foundSnapshot: found?.snapshot,
    snapshotFolder:
      usesSnapshots && input.env.LOG_LOCATION && !input.isQuickStart ? folder : undefined,
    file: input.file,
    entries: [...chosen.values()].map(withoutSecrets),
    given: [...written, ...variables]
      // An unknown key may be a secret on a line of its own.
      .filter(({ key }) => knownKeys.includes(key))
      .map((it) => ({
        key: it.key,
        origin: it.origin,
        isBlank: it.value === '',
        isNoted: noted.has(it),
      })),
    notes,
  })
}

/** A snapshot that TorchServe wrote still has the `load_models` of its first start. */
function dropSupersededList(
  fromFile: readonly Entry[],
  chosen: Map<string, Entry>,
  skip: Skip,
): void {
  const [list, snapshot] = [chosen.get('load_models'), chosen.get('model_snapshot')]
  if (!list || !snapshot || !fromFile.includes(list) || !fromFile.includes(snapshot)) return
  chosen.delete(list.key)
  const message = `${list.origin}: load_models has no effect beside model_snapshot, as in TorchServe. Name further models with --models.`
  skip(list, { level: 'warn', message })
}

/** An entry as it may be printed. */
function withoutSecrets(entry: Entry): Entry {
  const { key, value } = entry
  if (keysByName.get(key)?.isSecret) return { ...entry, value: '(hidden)' }
  if (!key.startsWith('load_') && key !== 'otlp_endpoint') return entry
  return { ...entry, value: value.split(',').map(redactUrlsIn).join(',') }
}

function readValues(entries: ReadonlyMap<string, Entry>): ServerValues {
  const values = [...keysByName].map(([key, { type, isSecret }]) => {
    const entry = entries.get(key)
    return [key, entry && readValue(type, entry.value, key, entry.origin, isSecret)]
  })
  return Object.fromEntries(values)
}

/** Where the APIs that tokens guard listen. */
export function keyedAddresses(values: PlainValues): Address[] {
  const grpc = [
    { host: values.grpc_inference_address, port: values.grpc_inference_port },
    { host: values.grpc_management_address, port: values.grpc_management_port },
  ]
  return [
    values.inference_address,
    values.management_address,
    ...(values.enable_grpc_api ? grpc : []),
  ]
}

export function usesHttps(values: PlainValues): boolean {
  return (
    values.enable_grpc_ssl || [...keyedAddresses(values), values.metrics_address].some(isSecure)
  )
}

function noteUnusedTlsKeys(chosen: ReadonlyMap<string, Entry>, skip: Skip): void {
  for (const key of ['keystore', 'keystore_pass', 'private_key_file', 'certificate_file']) {
    const entry = chosen.get(key)
    const message = `${entry?.origin}: ${key} has no effect, because no address starts with https://.`
    if (entry !== undefined) skip(entry, { level: 'warn', message })
  }
}

function isOpenQuickStart(input: ConfigInput, values: ServerValues): boolean {
  const isBare = input.isQuickStart && input.file === undefined
  const isLocal = [...keyedAddresses(values), values.metrics_address].every(isLoopback)
  return isBare && isLocal && !suppliesKeys(values)
}

const suppliedKeySettings = ['inference_keys', 'management_keys', 'key_file'] as const

/** If so, the server makes no keys of its own. */
export function suppliesKeys(values: PlainValues): boolean {
  return suppliedKeySettings.some((key) => values[key] !== undefined)
}

/** Whoever supplies keys believes that the server is closed. */
function requireTokensForKeys(values: ServerValues, chosen: ReadonlyMap<string, Entry>): void {
  const supplied = suppliedKeySettings.map((key) => chosen.get(key)).find(Boolean)
  if (supplied === undefined || !values.disable_token_authorization) return
  const { origin } = chosen.get('disable_token_authorization') ?? {}
  throw new ServeError(
    'INVALID_CONFIG',
    `${supplied.origin}: ${supplied.key} would have no effect, because ${origin} turns tokens off`,
    'Remove one of the two.',
  )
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
export function allowedVariables(
  input: ConfigInput,
  written: readonly Entry[],
  notes: Note[],
): Entry[] {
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

/** Whether other machines can register a model with no token, and so run code here. */
export function isOpenToNetwork(values: ServerValues): boolean {
  if (!values.enable_model_api || !values.disable_token_authorization) return false
  const grpc = { host: values.grpc_management_address, port: values.grpc_management_port }
  return ![
    values.management_address,
    ...(values.enable_grpc_api ? [grpc] : []),
    ...(values.sagemaker && values.sagemaker_multi_model ? [values.inference_address] : []),
  ].every(isLoopback)
}

export function storeUrls({ model_store, workflow_store }: ServerValues): RegExp[] {
  return [model_store, workflow_store].flatMap((it) => it ?? []).map(patternBelow)
}

/** Matches the URL of whatever lies in a folder, or under a prefix in S3. */
export function patternBelow(place: string): RegExp {
  const url = (isS3Url(place) ? place : pathToFileURL(place).href).replace(/\/*$/, '/')
  return new RegExp(`^${url.replace(/[^\w:/%-]/g, '\\$&')}`)
}
