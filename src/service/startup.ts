import { existsSync } from 'node:fs'
import { basename, extname } from 'node:path'
import type { SavedModel } from '../config/model-snapshot.js'
import type { ServerConfig } from '../config/server-config.js'
import { explain, ServeError } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import { hasOwnHandler, type ModelSources } from '../core/model-package.js'
import type { Candidate } from '../core/servable.js'
import { redactUrl } from '../formats/redact.js'
import type { ModelIntake, ModelOrder } from './model-intake.js'

/** What `--handler` and `--extra-files` give the models that are named at start. */
export interface StartupExtras {
  readonly handler?: string | undefined
  readonly extraFiles?: readonly string[] | undefined
}

export type StartupOrder = Pick<ModelOrder, 'url' | 'name' | 'sharesFlags'> & {
  /** Its entry in `model_snapshot`. */
  readonly listed?: SavedModel
  /** Nobody named it: it is one of the `otherVersions` of a model that was named. */
  readonly isImplied?: boolean
}

type StartupConfig = Pick<ServerConfig, 'load_models' | 'model_snapshot'>

/** Turns what the config and the command line name into candidates. If any fails, none is left. */
export async function prepareStartupModels(
  config: StartupConfig,
  extras: StartupExtras,
  sources: ModelSources,
  intake: ModelIntake,
  logger: Logger,
): Promise<Candidate[]> {
  const candidates: Candidate[] = []
  const orders = await listStartupOrders(config, sources)
  for (const order of orders) {
    try {
      const candidate = await prepareOrder(order, extras, intake, candidates, logger)
      if (candidate === undefined) continue
      candidates.push(candidate)
      orders.push(...impliedOrders(order, candidate))
    } catch (error) {
      await Promise.all(candidates.map((candidate) => candidate.discard()))
      throw cannotServe(order, error)
    }
  }
  const refusal = unusedFlags(extras, orders, candidates)
  if (refusal === undefined) return candidates
  await Promise.all(candidates.map((candidate) => candidate.discard()))
  throw refusal
}

/** The error for flags that each of several models has passed over. `opened` is in their order. */
export function unusedFlags(
  { handler, extraFiles }: StartupExtras,
  orders: readonly StartupOrder[],
  opened: readonly Candidate[],
): ServeError | undefined {
  const sharers = orders.filter((it) => it.sharesFlags && !it.isImplied).length
  if ((handler ?? extraFiles) === undefined || sharers === 0 || opened.length < sharers)
    return undefined
  if (!opened.slice(0, sharers).every(({ plan }) => hasOwnHandler(plan.files))) return undefined
  return new ServeError(
    'USAGE',
    '--handler and --extra-files apply to none of these models, since each has its own handler',
    'To replace it, serve that model alone, or pack it with `ortserve archive --handler`.',
  )
}

/** In the order of loading: the first version of a name becomes its default. */
export async function listStartupOrders(
  { load_models = [], model_snapshot = [] }: StartupConfig,
  sources: Pick<ModelSources, 'listStore'>,
): Promise<StartupOrder[]> {
  const isListed = ({ url, name }: StartupOrder): boolean =>
    model_snapshot.some((it) => it.marName === url && (name ?? it.name) === it.name)
  const named = (await expandEntries(load_models, sources)).filter((order) => !isListed(order))
  return [
    ...named.map((order) => ({ ...order, sharesFlags: named.length > 1 })),
    ...model_snapshot
      .toSorted((one, other) => Number(other.isDefault) - Number(one.isDefault))
      .map((listed) => ({ url: listed.marName, name: listed.name, listed })),
  ]
}

/** The further versions that a Triton folder asks for. They go last, so that none is the default. */
export function impliedOrders(
  { listed, sharesFlags }: StartupOrder,
  { name, plan }: Candidate,
): StartupOrder[] {
  if (listed !== undefined) return []
  return (plan.files.otherVersions ?? []).map((url) => ({
    url,
    name,
    sharesFlags,
    isImplied: true,
  }))
}

/** Undefined for an implied order, or one of `model_snapshot`, whose version an `earlier` one is. */
export async function prepareOrder(
  { listed, isImplied, ...order }: StartupOrder,
  extras: StartupExtras,
  intake: ModelIntake,
  earlier: readonly Pick<Candidate, 'name' | 'version'>[],
  logger: Logger,
): Promise<Candidate | undefined> {
  const candidate = await intake(
    listed === undefined
      ? { ...order, ...withHandlerFile(extras), loadsOtherVersions: true }
      : { ...order, saved: listed.values },
  )
  if (listed === undefined && !isImplied) return candidate
  const { name, version } = candidate
  if (earlier.some((other) => other.name === name && other.version === version)) {
    await candidate.discard()
    const list = isImplied ? 'version_policy' : 'model_snapshot'
    logger.warn(`${name} ${version} is named already, so ${order.url} of ${list} is left out.`)
    return undefined
  }
  if (listed === undefined) return candidate
  if (version !== listed.version) {
    logger.warn(
      `model_snapshot has ${name} as version ${listed.version}, but ${order.url} holds ${version}, which counts.`,
    )
  }
  logger.info(`Taking ${name} ${version} from model_snapshot.`)
  return candidate
}

/** Reads `[NAME=]SOURCE` entries, and `all` as everything in the store. */
export async function expandEntries(
  entries: readonly string[],
  store: Pick<ModelSources, 'listStore'>,
): Promise<StartupOrder[]> {
  const orders: StartupOrder[] = []
  for (const entry of entries) {
    if (entry.toLowerCase() === 'all')
      orders.push(...(await store.listStore()).map((url) => ({ url })))
    // TorchServe's own images use this word for "no models".
    else if (entry !== 'standalone') orders.push(splitName(entry))
  }
  return orders
}

export function cannotServe({ name, url }: StartupOrder, error: unknown): unknown {
  if (!(error instanceof ServeError)) return error
  return new ServeError(error.code, `Cannot serve ${name ?? redactUrl(url)}: ${explain(error)}`)
}

/** An `=` in a URL's query or in a path does not start a name. */
function splitName(entry: string): StartupOrder {
  const [, name, url] = /^([^=:/\\]+)=(.+)$/.exec(entry) ?? []
  return name === undefined || url === undefined
    ? { url: entry }
    : { name: name.trim(), url: url.trim() }
}

/** A handler that is a file of the operator's joins the model's files. */
function withHandlerFile({ handler, extraFiles = [] }: StartupExtras): StartupExtras {
  if (handler === undefined || extname(handler) === '' || !existsSync(handler))
    return { handler, extraFiles }
  return { handler: basename(handler), extraFiles: [...new Set([...extraFiles, handler])] }
}
