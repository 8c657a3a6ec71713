import { existsSync } from 'node:fs'
import { basename, extname } from 'node:path'
import type { ServerConfig } from '../config/server-config.js'
import { explain, ServeError } from '../core/errors.js'
import type { ModelSources } from '../core/model-package.js'
import type { Candidate } from '../core/servable.js'
import { redactUrl } from '../formats/redact.js'
import type { ModelIntake, ModelOrder } from './model-intake.js'

/** What `--handler` and `--extra-files` give every model that is named at start. */
export interface StartupExtras {
  readonly handler?: string | undefined
  readonly extraFiles?: readonly string[] | undefined
}

/** Turns `[NAME=]SOURCE` entries and `all` into candidates. If any fails, none is left. */
export async function prepareStartupModels(
  config: Pick<ServerConfig, 'load_models'>,
  extras: StartupExtras,
  sources: ModelSources,
  intake: ModelIntake,
): Promise<Candidate[]> {
  const candidates: Candidate[] = []
  for (const order of await expandEntries(config.load_models ?? [], sources)) {
    try {
      candidates.push(await intake({ ...order, ...withHandlerFile(extras) }))
    } catch (error) {
      await Promise.all(candidates.map((candidate) => candidate.discard()))
      throw cannotServe(order, error)
    }
  }
  return candidates
}

type StartupOrder = Pick<ModelOrder, 'url' | 'name'>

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
