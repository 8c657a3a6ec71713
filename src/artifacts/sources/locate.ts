import { basename, dirname, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { isInside, placeIn } from '../../base/formats/paths.js'
import { suggest } from '../../base/formats/suggest.js'
import { statIfPresent } from '../archive/paths.js'
import { requireAllowed } from './allowed-urls.js'
import { type HubReference, parseHubReference } from './hub/reference.js'
import type { Opening } from './opening.js'
import { listStore } from './store.js'

export type Location =
  | { readonly kind: 'path' | 'file-url'; readonly path: string }
  | { readonly kind: 'web'; readonly url: URL }
  | { readonly kind: 's3'; readonly url: string }
  | { readonly kind: 'hub'; readonly reference: HubReference }

/** Decides where a source is, and whether the one who named it may have it. Fetches nothing. */
export async function locate(source: string, opening: Opening): Promise<Location> {
  const { noun, notFoundCode } = opening.kind
  if (source.trim() === '') {
    throw new ServeError(notFoundCode, 'empty url', 'Give a file, a folder or a URL.')
  }
  if (opening.options.namedBy === 'api' && /(^|[/\\])(\.|%2e){2}([/\\]|$)/i.test(source)) {
    throw new ServeError(
      notFoundCode,
      `Relative path is not allowed in url: ${opening.shownUrl}`,
      `Give a name in the ${noun} store, or a URL without "..".`,
    )
  }
  const scheme = /^([a-z][a-z\d+.-]+):\/\//i.exec(source)?.[1]?.toLowerCase()
  if (scheme !== undefined) return locateUrl(source, scheme, opening)

  for (const path of candidatePaths(source, opening)) {
    if (await statIfPresent(path)) return { kind: 'path', path }
  }
  if (opening.storePlace !== opening.store && opening.storePlace !== undefined)
    return { kind: 's3', url: placeIn(opening.storePlace, source.replace(/^\.?\/+/, '')) }
  if (opening.options.namedBy === 'api' && opening.store === undefined) {
    throw new ServeError(
      notFoundCode,
      opening.kind.noStore,
      `Start the server with --${noun}-store, or give a URL in place of ${opening.shownUrl}.`,
    )
  }
  throw opening.notFound(await explainAbsence(opening.shownUrl, opening))
}

async function locateUrl(source: string, scheme: string, opening: Opening): Promise<Location> {
  if (!['http', 'https', 'file', ...opening.kind.otherSchemes].includes(scheme)) {
    throw unsupportedScheme(scheme, opening)
  }
  const url = URL.canParse(source) ? new URL(source) : undefined
  if (url === undefined) throw opening.notFound('That is not a valid URL.')
  requireAllowed(url, opening)
  if (scheme === 'hf') return { kind: 'hub', reference: parseHubReference(source) }
  if (scheme === 's3') return { kind: 's3', url: source }
  if (scheme !== 'file') return { kind: 'web', url }

  let path: string
  try {
    path = resolve(fileURLToPath(url))
  } catch (error) {
    throw opening.notFound(`${messageOf(error)}. Write a file URL as file:///ABSOLUTE/PATH.`)
  }
  if (await statIfPresent(path)) return { kind: 'file-url', path }
  throw opening.downloadFailed(`There is no file at ${path} on the server.`)
}

/** A node's model is looked for in its workflow's folder first. */
function candidatePaths(name: string, opening: Opening): string[] {
  const { workflowFolder: folder, namedBy } = opening.options
  if (folder === undefined) return storePaths(name, opening)
  const beside = resolve(folder, name)
  const isAllowed = namedBy === 'operator' || isInside(folder, beside)
  return [...(isAllowed ? [beside] : []), ...storePaths(name, opening)]
}

function storePaths(name: string, { options, store }: Opening): string[] {
  const inStore = (path: string): boolean => store !== undefined && isInside(store, path)
  if (options.namedBy === 'operator') {
    const stored = resolve(store ?? '', name)
    return inStore(stored) && !/^\.[/\\]/.test(name) ? [stored, resolve(name)] : [resolve(name)]
  }
  if (store === undefined) return []
  // TorchServe uses only the last segment of a name, and its clients rely on that.
  return [resolve(store, name), join(store, basename(name))].filter(inStore)
}

async function explainAbsence(name: string, { options, store, kind }: Opening): Promise<string> {
  const { workflowFolder } = options
  const isOperator = options.namedBy === 'operator'
  const places = [
    workflowFolder && "the workflow's own files",
    store && `the ${kind.noun} store${isOperator ? ` (${store})` : ''}`,
    isOperator && dirname(resolve(name)),
  ]
  const absence = `Nothing of that name is in ${places.filter(Boolean).join(' or in ')}.`

  const listings = [workflowFolder, store].map((folder) => listStore(folder, kind).catch(() => []))
  const stored = (await Promise.all(listings)).flat()
  const typed = basename(name)
  const near = stored.find((other) => other.startsWith(`${typed}.`)) ?? suggest(typed, stored)
  if (near !== undefined) return `${absence} Did you mean ${near}?`
  const looksLikeRepository = /^[\w-]+\/[\w.-]+$/.test(name) && !/\.(mar|onnx|gz|tgz)$/i.test(name)
  if (looksLikeRepository && kind.otherSchemes.includes('hf')) {
    return `${absence} For a model on the Hugging Face Hub, write hf://${name}.`
  }
  return isOperator ? absence : `${absence} Put the ${kind.noun} there, or give its URL.`
}

export function unsupportedScheme(scheme: string, opening: Opening): ServeError {
  const others = ['file', ...opening.kind.otherSchemes].map((name) => `${name}://`)
  return opening.notFound(
    `${scheme}:// URLs are not supported. Use http(s)://, ${others.join(' or ')}.`,
  )
}
