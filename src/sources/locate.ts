import { basename, dirname, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { isInside, statIfPresent } from '../archive/paths.js'
import { messageOf, ServeError } from '../core/errors.js'
import { suggest } from '../formats/suggest.js'
import { requireAllowed } from './allowed-urls.js'
import { type HubReference, parseHubReference } from './hub/reference.js'
import type { Opening } from './opening.js'
import { listStore } from './store.js'

export type Location =
  | { readonly kind: 'path' | 'file-url'; readonly path: string }
  | { readonly kind: 'web'; readonly url: URL }
  | { readonly kind: 'hub'; readonly reference: HubReference }

/** Decides where a source is, and whether the one who named it may have it. Fetches nothing. */
export async function locate(source: string, opening: Opening): Promise<Location> {
  if (source.trim() === '') {
    throw new ServeError('MODEL_NOT_FOUND', 'empty url', 'Give a file, a folder or a URL.')
  }
  if (opening.options.namedBy === 'api' && /(^|[/\\])(\.|%2e){2}([/\\]|$)/i.test(source)) {
    throw new ServeError(
      'MODEL_NOT_FOUND',
      `Relative path is not allowed in url: ${opening.shownUrl}`,
      'Give a name in the model store, or a URL without "..".',
    )
  }
  const scheme = /^([a-z][a-z\d+.-]+):\/\//i.exec(source)?.[1]?.toLowerCase()
  if (scheme !== undefined) return locateUrl(source, scheme, opening)

  for (const path of candidatePaths(source, opening)) {
    if (await statIfPresent(path)) return { kind: 'path', path }
  }
  throw notFound(opening, await explainAbsence(source, opening))
}

async function locateUrl(source: string, scheme: string, opening: Opening): Promise<Location> {
  if (!['http', 'https', 'file', 'hf'].includes(scheme)) {
    const advice = scheme === 's3' ? 'a presigned https:// URL' : 'http(s)://, file:// or hf://'
    throw notFound(opening, `${scheme}:// URLs are not supported in this version. Use ${advice}.`)
  }
  const url = URL.canParse(source) ? new URL(source) : undefined
  if (url === undefined) throw notFound(opening, 'That is not a valid URL.')
  requireAllowed(url, opening)
  if (scheme === 'hf') return { kind: 'hub', reference: parseHubReference(source) }
  if (scheme !== 'file') return { kind: 'web', url }

  let path: string
  try {
    path = resolve(fileURLToPath(url))
  } catch (error) {
    throw notFound(opening, `${messageOf(error)}. Write a file URL as file:///ABSOLUTE/PATH.`)
  }
  if (await statIfPresent(path)) return { kind: 'file-url', path }
  throw new ServeError(
    'DOWNLOAD_FAILED',
    `Failed to download archive from: ${opening.shownUrl}`,
    `There is no file at ${path} on the server.`,
  )
}

function candidatePaths(name: string, { options, settings, shownUrl }: Opening): string[] {
  const store = settings.modelStore
  const inStore = (path: string): boolean => store !== undefined && isInside(store, path)
  if (options.namedBy === 'operator') {
    const stored = resolve(store ?? '', name)
    return inStore(stored) && !/^\.[/\\]/.test(name) ? [stored, resolve(name)] : [resolve(name)]
  }
  if (store === undefined) {
    throw new ServeError(
      'MODEL_NOT_FOUND',
      'Model store has not been configured.',
      `Start the server with --model-store, or give a URL in place of ${shownUrl}.`,
    )
  }
  // TorchServe uses only the last segment of a name, and its clients rely on that.
  return [resolve(store, name), join(store, basename(name))].filter(inStore)
}

async function explainAbsence(name: string, { options, settings }: Opening): Promise<string> {
  const store = settings.modelStore
  const isOperator = options.namedBy === 'operator'
  const storeName = isOperator ? `the model store (${store})` : 'the model store'
  const places = [store && storeName, isOperator && dirname(resolve(name))].filter(Boolean)
  const absence = `Nothing of that name is in ${places.join(' or in ')}.`

  const stored = await listStore(store).catch(() => [])
  const typed = basename(name)
  const near = stored.find((other) => other.startsWith(`${typed}.`)) ?? suggest(typed, stored)
  if (near !== undefined) return `${absence} Did you mean ${near}?`
  if (/^[\w-]+\/[\w.-]+$/.test(name) && !/\.(mar|onnx|gz|tgz)$/i.test(name)) {
    return `${absence} For a model on the Hugging Face Hub, write hf://${name}.`
  }
  return isOperator ? absence : `${absence} Put the model there, or give its URL.`
}

function notFound({ shownUrl }: Opening, detail: string): ServeError {
  return new ServeError('MODEL_NOT_FOUND', `Model not found at: ${shownUrl}`, detail)
}
