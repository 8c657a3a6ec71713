import { createHash } from 'node:crypto'
import { existsSync } from 'node:fs'
import { basename, extname } from 'node:path'
import type { ServerConfig } from '../base/config/server-config.js'
import type { SavedModel } from '../base/config/torchserve-snapshot.js'
import { explain, ServeError } from '../base/core/errors.js'
import type { Logger } from '../base/core/logger.js'
import { hasOwnHandler, type ModelSources } from '../base/core/model-package.js'
import { redactUrl } from '../base/formats/messages.js'
import type { ServingRecord } from '../storage/serving-record.js'
import type { Prepared } from './loaded-version.js'
import type { PrecisionFlags } from './precision/at-load.js'
import type { AnyLoadRequest } from './prepare.js'
import type { StartList } from './serving-records.js'

/** What the command line's flags give the models that are named at start. */
export interface StartupExtras extends PrecisionFlags {
  readonly handler?: string | undefined
  readonly extraFiles?: readonly string[] | undefined
}

export interface StartupRequest extends AnyLoadRequest {
  /** Its entry in `model_snapshot`. */
  readonly listed?: SavedModel
  /** Nobody named it: it is one of the `otherVersions` of a model that was named. */
  readonly isImplied?: boolean
  readonly isFromAll?: boolean | undefined
}

type Opening = Pick<Prepared, 'name' | 'version' | 'plan' | 'discard'>
type Store = Pick<ModelSources, 'listStore'>

export interface Opened<Held extends Opening = Prepared> {
  readonly request: StartupRequest
  readonly prepared: Held
}

/** In the order of loading: the first version of a name becomes its default. */
export async function listStartupModels(
  { load_models = [], model_snapshot = [] }: Pick<ServerConfig, 'load_models' | 'model_snapshot'>,
  extras: StartupExtras,
  store: Store,
): Promise<StartupRequest[]> {
  const isListed = ({ url, name }: StartupRequest): boolean =>
    model_snapshot.some((it) => it.marName === url && (name ?? it.name) === it.name)
  const named = (await expandEntries(load_models, store)).filter((request) => !isListed(request))
  const flags = {
    ...withHandlerFile(extras),
    precision: extras.precision,
    samples: extras.samples,
    sharesFlags: named.length > 1,
    loadsOtherVersions: true,
  }
  return [
    ...named.map((request) => ({ ...request, ...flags })),
    ...model_snapshot
      .toSorted((one, other) => Number(other.isDefault) - Number(one.isDefault))
      .map((listed) => ({ url: listed.marName, name: listed.name, saved: listed.values, listed })),
  ]
}

/** Reads `[NAME=]SOURCE` entries, and `all` as everything in the store. */
export async function expandEntries(
  entries: readonly string[],
  store: Store,
): Promise<StartupRequest[]> {
  const requests: StartupRequest[] = []
  for (const entry of entries) {
    if (isAll(entry))
      requests.push(...(await store.listStore()).map((url) => ({ url, isFromAll: true })))
    // TorchServe's own images use this word for "no models".
    else if (entry !== 'standalone') requests.push(splitName(entry))
  }
  return requests
}

/**
 * Opens one of `requests` and adds it to `opened`, unless it is only implied or listed and an earlier
 * one is that version. The further versions that a Triton folder asks for go last, so that none is the default.
 */
export async function openRequest<Held extends Opening>(
  request: StartupRequest,
  requests: StartupRequest[],
  opened: Opened<Held>[],
  prepare: (request: AnyLoadRequest) => Promise<Held>,
  logger: Logger,
): Promise<Held | undefined> {
  const { listed, isImplied, url } = request
  const prepared = await prepare(request)
  const { name, version, plan } = prepared
  const isOpen = opened.some(({ prepared: it }) => it.name === name && it.version === version)
  if ((listed || isImplied) && isOpen) {
    await prepared.discard()
    const list = isImplied ? 'version_policy' : 'model_snapshot'
    logger.warn(`${name} ${version} is named already, so ${url} of ${list} is left out.`)
    return undefined
  }
  opened.push({ request, prepared })
  if (listed === undefined) {
    for (const other of plan?.files.otherVersions ?? [])
      requests.push({ ...request, url: other, name, isImplied: true })
    return prepared
  }
  if (version !== listed.version)
    logger.warn(
      `model_snapshot has ${name} as version ${listed.version}, but ${url} holds ${version}, which counts.`,
    )
  logger.info(`Taking ${name} ${version} from model_snapshot.`)
  return prepared
}

/** The error for flags that each of several models has passed over. */
export function unusedFlags(opened: readonly Opened<Opening>[]): ServeError | undefined {
  const sharers = opened.filter(
    ({ request }) => request.sharesFlags && (request.handler ?? request.extraFiles),
  )
  const hasOwn = sharers.every(({ prepared: { plan } }) => plan && hasOwnHandler(plan.files))
  if (sharers.length === 0 || !hasOwn) return undefined
  return new ServeError(
    'USAGE',
    '--handler and --extra-files apply to none of these models, since each has its own handler',
    'To replace it, serve that model alone, or pack it with `ortserve archive --handler`.',
  )
}

/** `entries` are the config's own words, and `requests` what they came to. */
export function startListOf(
  entries: readonly string[],
  requests: readonly StartupRequest[],
  opened: readonly Opened<Opening>[],
): StartList {
  const versions = opened.map(({ request, prepared: { name, version } }) => ({
    name,
    isFromAll: request.isFromAll === true,
    record: {
      id: idOf(request, version),
      version,
      origin: 'config' as const,
      state: 'live' as const,
      source: { url: redactUrl(request.url), handler: request.handler, saved: request.saved },
      changes: [],
    },
  }))
  return { versions, entries: requests.map(entryOf), hasAll: entries.some(isAll) }
}

export function idOf(request: StartupRequest, version: string): string {
  return `${entryOf(request)}-${digestOf([version])}`
}

/** Whether a management call has unregistered or replaced what this entry named at an earlier start. */
export function wasUnregistered(
  request: StartupRequest,
  records: readonly ServingRecord[],
): boolean {
  const own = records
    .flatMap(({ versions }) => versions)
    .filter(({ id, origin, source }) =>
      origin === 'config'
        ? id.startsWith(entryOf(request))
        : request.isFromAll && source.url === request.url,
    )
  return own.length > 0 && own.every(({ state }) => state !== 'live')
}

export function cannotServe({ name, url }: StartupRequest, error: unknown): unknown {
  if (!(error instanceof ServeError)) return error
  return new ServeError(error.code, `Cannot serve ${name ?? redactUrl(url)}: ${explain(error)}`)
}

/** A signature that is renewed does not make it another entry. */
function entryOf({ url, name, handler, isFromAll }: StartupRequest): string {
  return digestOf([redactUrl(url), name, handler, isFromAll])
}

function digestOf(parts: readonly unknown[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 16)
}

function isAll(entry: string): boolean {
  return entry.toLowerCase() === 'all'
}

/** An `=` in a URL's query or in a path does not start a name. */
function splitName(entry: string): StartupRequest {
  const [, name, url] = /^([^=:/\\]+)=(.+)$/.exec(entry) ?? []
  return name === undefined || url === undefined
    ? { url: entry }
    : { name: name.trim(), url: url.trim() }
}

/** A handler that is a file of the operator's joins the model's files. */
function withHandlerFile({ handler, extraFiles }: StartupExtras): StartupExtras {
  if (handler === undefined || extname(handler) === '' || !existsSync(handler))
    return { handler, extraFiles }
  return { handler: basename(handler), extraFiles: [...new Set([...(extraFiles ?? []), handler])] }
}
