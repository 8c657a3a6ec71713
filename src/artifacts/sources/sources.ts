import { randomBytes } from 'node:crypto'
import { rm } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import type { Clock } from '../../base/core/clock.js'
import { messageOf, ServeError, TransientError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type {
  DownloadProgress,
  FileSources,
  Identity,
  ModelPackage,
  ModelSources,
  OpenOptions,
  Scratch,
} from '../../base/core/model-package.js'
import type { WorkflowSources } from '../../base/core/workflow-package.js'
import { redactUrl, suggest } from '../../base/formats/messages.js'
import { absolutePlace, isInside, isS3Url, placeIn } from '../../base/formats/paths.js'
import { isFile, isFolder, statIfPresent } from '../../base/system/files.js'
import type { HubReference } from './hub/hub-source.js'
import { isBareModel, openLocal } from './local-model.js'
import { stageIfNeeded } from './side-files.js'
import {
  isInStore,
  keepInStore,
  listStore,
  modelKind,
  removeFromStore,
  removePlace,
  requireFreeName,
  type SourceKind,
  workflowKind,
} from './store.js'

const modelReader: SourceReader<FoundModel> = {
  read: openLocal,
  isBare: isBareModel,
  async readHub(reference, opening) {
    const { openHubModel } = await import('./hub/hub-source.js')
    return openHubModel(reference, opening)
  },
}

export function createModelSources(
  settings: SourceSettings & { readonly modelStore: string | undefined },
): ModelSources {
  const store = settings.modelStore === undefined ? undefined : absolutePlace(settings.modelStore)
  return {
    open(url, options) {
      const { onProgress = settings.onProgress } = options
      const opening = new Opening(url, options, { ...settings, onProgress }, modelKind, store)
      return opening.complete(async () => {
        const found = await fetchSource(opening, modelReader)
        const { companions, ...model } = await stageIfNeeded(found, opening)
        return model
      })
    },
    listStore: () => listStore(store, modelKind),
    removeFromStore: (name) => removeFromStore(store, name),
  }
}

export function createWorkflowSources(
  settings: SourceSettings & { readonly workflowStore: string | undefined },
): WorkflowSources {
  const store =
    settings.workflowStore === undefined ? undefined : absolutePlace(settings.workflowStore)
  return {
    open(url, options) {
      const opening = new Opening(url, options, settings, workflowKind, store)
      return opening.complete(async () => {
        // A server with no workflow starts without the spec reader and its libraries.
        const { openLocalWorkflow } = await import('./local-workflow.js')
        return fetchSource(opening, { read: openLocalWorkflow })
      })
    },
    listStore: () => listStore(store, workflowKind),
    removeFromStore: (name) => removeFromStore(store, name),
  }
}

const fileKind: SourceKind = {
  ...modelKind,
  otherSchemes: ['s3'],
  notFound: (url) => `File not found at: ${url}`,
}

export function createFileSources(settings: SourceSettings): FileSources {
  return (url, signal) => {
    const opening = new Opening(url, { namedBy: 'api', signal }, settings, fileKind, undefined)
    return opening.complete(async () => {
      const location = await locate(url, opening)
      if (location.kind === 'hub') throw unsupportedScheme('hf', opening)
      return { path: 'path' in location ? location.path : await downloadFrom(location, opening) }
    })
  }
}

export interface SourceSettings {
  readonly allowedUrls: readonly RegExp[]
  readonly scratch: Scratch
  readonly logger: Logger
  /** For the waits between retries. */
  readonly clock?: Clock
  readonly env: NodeJS.ProcessEnv
  onProgress(progress: DownloadProgress): void
}

/** What every package has, whatever it holds. */
export interface Opened extends Pick<ModelPackage, 'url' | 'release'> {
  readonly storedAs: string | undefined
}

/** A model's files, found and checked. */
export interface FoundModel extends Omit<ModelPackage, keyof Opened> {
  /** The ONNX file's data files and a generator's other graphs, relative to its folder. */
  readonly companions: readonly string[]
  readonly isBare: boolean
}

/** One call of `open`: what was asked, and what it has made that must be removed again. */
export class Opening {
  /** The source, safe to put in a message. */
  readonly shownUrl: string
  /** The store, if it is a folder. */
  readonly store: string | undefined
  /** The archive in the store that is deleted on release. */
  storedFile: string | undefined
  #isAdopted = false
  readonly #folders: string[] = []
  #released: Promise<void> | undefined

  constructor(
    readonly url: string,
    readonly options: OpenOptions & { readonly isReplacement?: boolean | undefined },
    readonly settings: SourceSettings,
    readonly kind: SourceKind,
    /** Absolute, or an `s3://` URL. The store for sources of this kind. */
    readonly storePlace: string | undefined,
  ) {
    this.store = storePlace !== undefined && isS3Url(storePlace) ? undefined : storePlace
    this.shownUrl = redactUrl(url)
  }

  /** Makes a package of what `find` finds, or rejects with a `ServeError` and leaves nothing. */
  async complete<Found>(find: () => Promise<Found>): Promise<Found & Opened> {
    const { signal } = this.options
    try {
      signal?.throwIfAborted()
      const found = await find()
      signal?.throwIfAborted()
      const opened: Opened = {
        url: this.url,
        storedAs: this.storedFile && basename(this.storedFile),
        release: (how) => this.#release(how?.keepDownload ?? false),
      }
      return { ...found, ...opened }
    } catch (error) {
      await this.#release(this.#isAdopted)
      if (signal?.aborted)
        throw new ServeError('CANCELLED', `Opening ${this.shownUrl} was cancelled`)
      if (error instanceof ServeError) throw error
      throw new ServeError('INTERNAL', `Cannot open ${this.shownUrl}`, messageOf(error))
    }
  }

  /** Takes over what an earlier opening stored. It outlasts a failure of this one. */
  adopt(storedFile: string): void {
    this.storedFile = storedFile
    this.#isAdopted = true
  }

  /** In TorchServe's words. A deployment tries again after a fault that `isPassing`. */
  downloadFailed(detail: string, isPassing = false): ServeError {
    const message = `Failed to download archive from: ${this.shownUrl}`
    return new (isPassing ? TransientError : ServeError)('DOWNLOAD_FAILED', message, detail)
  }

  /**
   * Holds a client of the API to `allowed_urls`. The patterns see the URL as it will be fetched, so
   * that credentials, backslashes and encoded dots cannot make one host or folder look like another.
   */
  requireAllowed(url: URL): void {
    const { options, settings, shownUrl, kind } = this
    if (options.namedBy === 'operator' || isAllowed(url, settings.allowedUrls)) return
    throw new ServeError(
      kind.notFoundCode,
      `Given URL ${shownUrl} does not match any allowed URL(s)`,
      `It leads to ${redactUrl(url)}. To allow that, add a pattern for it to allowed_urls.`,
    )
  }

  notFound(detail: string): ServeError {
    return new ServeError(this.kind.notFoundCode, this.kind.notFound(this.shownUrl), detail)
  }

  async makeFolder(): Promise<string> {
    const folder = await this.settings.scratch.makeFolder()
    this.#folders.push(folder)
    return folder
  }

  /** Only the first call acts: by the second, the name in the store may be another's. */
  #release(keepDownload: boolean): Promise<void> {
    const stored = keepDownload || this.storedFile === undefined ? [] : [this.storedFile]
    this.#released ??= this.#remove([...stored, ...this.#folders])
    return this.#released
  }

  async #remove(paths: readonly string[]): Promise<void> {
    for (const path of paths) {
      await removePlace(path).catch((error: Error) => {
        this.settings.logger.warn(`Cannot remove ${path}: ${error.message}`)
      })
    }
  }
}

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
  opening.requireAllowed(url)
  if (scheme === 'hf') {
    const { parseHubReference } = await import('./hub/hub-source.js')
    return { kind: 'hub', reference: parseHubReference(source) }
  }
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

/** Makes sense of a source once it is on this machine. */
export interface SourceReader<Found> {
  read(path: string, opening: Opening): Promise<Found>
  /** Whether the file is an ONNX model, which is served as it is and never kept in the store. */
  isBare?(path: string): Promise<boolean>
  readHub?(reference: HubReference, opening: Opening): Promise<Found>
}

export async function fetchSource<Found extends Identity>(
  opening: Opening,
  reader: SourceReader<Found>,
): Promise<Found> {
  const location = (await adoptEarlierDownload(opening)) ?? (await locate(opening.url, opening))
  switch (location.kind) {
    case 'path':
      return reader.read(location.path, opening)
    case 'file-url': {
      const { path } = location
      const { store } = opening
      const staysPut = (store !== undefined && isInside(store, path)) || (await isFolder(path))
      return staysPut ? reader.read(path, opening) : readAndKeep(path, opening, reader)
    }
    case 'hub':
      if (reader.readHub === undefined) throw unsupportedScheme('hf', opening)
      return reader.readHub(location.reference, opening)
    case 'web': {
      const name = (await import('./web-source.js')).fileNameOf(location.url, opening.kind.noun)
      // A name that is taken is refused before the download.
      if (!/\.onnx$/i.test(name)) await choosePlace(name, opening)
    }
  }
  const path = await downloadFrom(location, opening, reader.isBare)
  // What is in S3 can be fetched again at any time, so it is not kept in the store.
  const isKept = location.kind === 'web'
  const found = await (isKept ? readAndKeep(path, opening, reader) : reader.read(path, opening))
  // What has been unpacked need not take up the disk twice.
  if ((await isFile(path)) && !(await reader.isBare?.(path))) await rm(path)
  return found
}

/** Remote sources are imported on first use, so that a local one starts without undici. */
export async function downloadFrom(
  { kind, url }: Extract<Location, { url: unknown }>,
  opening: Opening,
  isBare?: (path: string) => Promise<boolean>,
): Promise<string> {
  if (kind === 'web') return (await import('./web-source.js')).downloadSource(url, opening, isBare)
  return (await import('./s3/s3-source.js')).downloadFromS3(url, opening, isBare)
}

async function adoptEarlierDownload(opening: Opening): Promise<Location | undefined> {
  const { storePlace, options } = opening
  if (storePlace === undefined || options.storedAs === undefined) return undefined
  const name = basename(options.storedAs)
  if (!(await isInStore(storePlace, name))) return undefined
  const place = placeIn(storePlace, name)
  opening.adopt(place)
  return isS3Url(place) ? { kind: 's3', url: place } : { kind: 'path', path: place }
}

/** As in TorchServe, an archive that the API fetched stays in the store while it is registered. */
async function readAndKeep<Found extends Identity>(
  path: string,
  opening: Opening,
  reader: SourceReader<Found>,
): Promise<Found> {
  const isBare = await reader.isBare?.(path)
  const place = isBare ? undefined : await choosePlace(basename(path), opening)
  const found = await reader.read(path, opening)
  if (place === undefined) return found
  await opening.options.beforeStoring?.(found, place.name)
  await keepInStore(path, place.store, place.name, opening)
  return found
}

/** Where a download of this name is to be kept, if anywhere. */
async function choosePlace(
  name: string,
  opening: Opening,
): Promise<{ store: string; name: string } | undefined> {
  const { storePlace: store, options } = opening
  const isKept =
    options.namedBy === 'api' && options.workflowFolder === undefined && !options.isMaterial
  if (store === undefined || !isKept) return undefined
  if (options.isReplacement && (await isInStore(store, name))) {
    return { store, name: `${randomBytes(4).toString('hex')}-${name}` }
  }
  // Another replica may have chosen its name.
  const chosen = basename(options.storedAs ?? name)
  await requireFreeName(store, chosen, opening.kind)
  return { store, name: chosen }
}

export function isAllowed(url: URL, patterns: readonly RegExp[]): boolean {
  const bare = Object.assign(new URL(url), { username: '', password: '', hash: '' }).href
  const spellings = [bare, bare.replaceAll('%20', ' ')]
  return patterns.some((pattern) => spellings.some((text) => pattern.test(text)))
}
