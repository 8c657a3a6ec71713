import { existsSync } from 'node:fs'
import { basename, extname } from 'node:path'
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
  entries: readonly string[],
  extras: StartupExtras,
  sources: ModelSources,
  intake: ModelIntake,
): Promise<Candidate[]> {
  const orders: Pick<ModelOrder, 'url' | 'name'>[] = []
  for (const entry of entries) {
    if (entry.toLowerCase() === 'all')
      orders.push(...(await sources.listStore()).map((url) => ({ url })))
    // TorchServe's own images use this word for "no models".
    else if (entry !== 'standalone') orders.push(splitName(entry))
  }
  const candidates: Candidate[] = []
  for (const order of orders) {
    try {
      candidates.push(await intake({ ...order, ...withHandlerFile(extras) }))
    } catch (error) {
      await Promise.all(candidates.map((candidate) => candidate.discard()))
      if (!(error instanceof ServeError)) throw error
      const source = order.name ?? redactUrl(order.url)
      throw new ServeError(error.code, `Cannot serve ${source}: ${explain(error)}`)
    }
  }
  return candidates
}

/** An `=` in a URL's query or in a path does not start a name. */
function splitName(entry: string): Pick<ModelOrder, 'url' | 'name'> {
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
