// Turns the name or URL of a model or a workflow into files on this machine.
import { rm } from 'node:fs/promises'
import { basename, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import type { Clock } from '../../base/core/clock.js'
import { type ErrorCode, messageOf, ServeError, TransientError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type {
  FileSources,
  Identity,
  ModelPackage,
  ModelSources,
  OpenOptions,
  Scratch,
} from '../../base/core/model-package.js'
import type { Progress } from '../../base/core/progress.js'
import type { WorkflowSources } from '../../base/core/workflow-package.js'
import { redactUrl } from '../../base/formats/messages.js'
import { absolutePlace, isInside, isS3Url, placeIn } from '../../base/formats/paths.js'
import { isFile, statIfPresent } from '../../base/system/files.js'
import type { Interpreter } from '../convert/python-tools.js'
import { isBareModel, openLocal } from './local-model.js'
import { stageIfNeeded } from './side-files.js'
import {
  adoptEarlierDownload,
  explainAbsence,
  listStore,
  readAndStore,
  removeFromStore,
  removePlace,
} from './store.js'

/** A source, on this machine. */
export interface Fetched {
  readonly path: string
  /** It is in a scratch folder, and can go once it has been unpacked. */
  readonly isDownload?: boolean
  /** As in TorchServe, a copy stays in the store while it is registered. */
  readonly belongsInStore?: boolean
}

type Fetcher = (url: string, context: OpenContext) => Promise<Fetched>

/**
 * By URL scheme. Each is imported on first use, so that a local model starts without their libraries.
 * Clients of the API can name only those that `allowed_urls` matches.
 */
const fetchers = {
  http: async (url, context) => (await import('./web-source.js')).fetchFromWeb(url, context),
  https: async (url, context) => (await import('./web-source.js')).fetchFromWeb(url, context),
  s3: async (url, context) => (await import('./s3/s3-source.js')).fetchFromS3(url, context),
  file: findFileUrl,
} satisfies Record<string, Fetcher>

/** What is being opened, with TorchServe's words for it. */
interface SourceKind {
  /** Also names its store's key and flag: `model_store`, `--model-store`. */
  readonly noun: 'model' | 'workflow'
  readonly notFoundCode: ErrorCode
  readonly notFound: string
  /** The hub gives a whole model, not a path, so only models can come from it. */
  readonly hasHub?: boolean
  /** Whether the file is an ONNX model, which is served as it is and never kept in the store. */
  isBare?(path: string): Promise<boolean>
}

const kinds = {
  model: {
    noun: 'model',
    notFoundCode: 'MODEL_NOT_FOUND',
    notFound: 'Model not found at',
    hasHub: true,
    isBare: isBareModel,
  },
  workflow: {
    noun: 'workflow',
    notFoundCode: 'WORKFLOW_NOT_FOUND',
    notFound: 'Workflow not found in workflow store',
  },
  file: { noun: 'model', notFoundCode: 'MODEL_NOT_FOUND', notFound: 'File not found at' },
} as const satisfies Record<string, SourceKind>

export interface SourceSettings {
  readonly allowedUrls: readonly RegExp[]
  readonly scratch: Scratch
  readonly logger: Logger
  /** For the waits between retries. */
  readonly clock?: Clock
  readonly env: NodeJS.ProcessEnv
  /** For the exporter. */
  readonly python: Interpreter
  readonly allowsPickle?: boolean
  onProgress(progress: Progress): void
}

export function createModelSources(
  settings: SourceSettings & { readonly modelStore: string | undefined },
): ModelSources {
  return createSources(settings, kinds.model, settings.modelStore, async (context) => {
    const found = /^hf:\/\//i.test(context.url)
      ? await (await import('./hub/hub-source.js')).openHubModel(context)
      : await fetchAndRead(context, openLocal)
    const isReady = found.isSelfContained && !context.options.extraFiles?.length
    const { companions, isSelfContained, ...model } = isReady
      ? found
      : await stageIfNeeded(found, context)
    return model
  })
}

export function createWorkflowSources(
  settings: SourceSettings & { readonly workflowStore: string | undefined },
): WorkflowSources {
  return createSources(settings, kinds.workflow, settings.workflowStore, async (context) =>
    fetchAndRead(context, (await import('./local-workflow.js')).openLocalWorkflow),
  )
}

export function createFileSources(settings: SourceSettings): FileSources {
  const { open } = createSources(settings, kinds.file, undefined, fetchSource)
  return (url, signal) => open(url, { namedBy: 'api', signal })
}

function createSources<Found>(
  settings: SourceSettings,
  kind: SourceKind,
  givenStore: string | undefined,
  find: (context: OpenContext) => Promise<Found>,
) {
  const store = givenStore === undefined ? undefined : absolutePlace(givenStore)
  return {
    open(url: string, options: OpenContext['options']) {
      const { onProgress = settings.onProgress } = options
      return new OpenContext(url, options, { ...settings, onProgress }, kind, store).run(find)
    },
    listStore: () => listStore(store, kind.noun),
    removeFromStore: (name: string) => removeFromStore(store, name),
  }
}

async function fetchAndRead<Found extends Identity>(
  context: OpenContext,
  read: (path: string, context: OpenContext) => Promise<Found>,
): Promise<Found> {
  const { path, isDownload, belongsInStore } = await fetchSource(context)
  const isArchive =
    (isDownload || belongsInStore) && (await isFile(path)) && !(await context.kind.isBare?.(path))
  const found = await (isArchive && belongsInStore
    ? readAndStore(path, context, read)
    : read(path, context))
  if (isArchive && isDownload) await rm(path)
  return found
}

async function fetchSource(context: OpenContext): Promise<Fetched> {
  const stored = context.options.storedAs && (await adoptEarlierDownload(context))
  const scheme = stored ? undefined : context.checkSource()
  if (scheme !== undefined) return fetchers[scheme as keyof typeof fetchers](context.url, context)
  const path = stored || (await findByName(context))
  return isS3Url(path) ? fetchers.s3(path, context) : { path }
}

async function findFileUrl(url: string, context: OpenContext): Promise<Fetched> {
  let path: string
  try {
    path = resolve(fileURLToPath(url))
  } catch (error) {
    throw context.notFound(`${messageOf(error)}. Write a file URL as file:///ABSOLUTE/PATH.`)
  }
  if (!(await statIfPresent(path)))
    throw context.downloadFailed(`There is no file at ${path} on the server.`)
  return { path, belongsInStore: context.store === undefined || !isInside(context.store, path) }
}

/** Resolves with a path, or with a URL in a store that is in S3. */
async function findByName(context: OpenContext): Promise<string> {
  const { url, store, storePlace, options, kind } = context
  for (const path of candidatePaths(url, context)) if (await statIfPresent(path)) return path
  if (storePlace !== undefined && isS3Url(storePlace))
    return placeIn(storePlace, url.replace(/^\.?\/+/, ''))
  if (options.namedBy === 'operator' || store !== undefined)
    throw context.notFound(await explainAbsence(context))
  throw new ServeError(
    kind.notFoundCode,
    `${kind.noun === 'model' ? 'Model' : 'Workflow'} store has not been configured.`,
    `Start the server with --${kind.noun}-store, or give a URL in place of ${context.shownUrl}.`,
  )
}

/** A node's model is looked for in its workflow's folder first. */
function candidatePaths(name: string, context: OpenContext): string[] {
  const { workflowFolder: folder, namedBy } = context.options
  if (folder === undefined) return storePaths(name, context)
  const beside = resolve(folder, name)
  const isAllowed = namedBy === 'operator' || isInside(folder, beside)
  return [...(isAllowed ? [beside] : []), ...storePaths(name, context)]
}

function storePaths(name: string, { options, store }: OpenContext): string[] {
  const inStore = (path: string): boolean => store !== undefined && isInside(store, path)
  if (options.namedBy === 'operator') {
    const stored = resolve(store ?? '', name)
    return inStore(stored) && !/^\.[/\\]/.test(name) ? [stored, resolve(name)] : [resolve(name)]
  }
  if (store === undefined) return []
  // TorchServe uses only the last segment of a name, and its clients rely on that.
  return [resolve(store, name), join(store, basename(name))].filter(inStore)
}

export function isAllowed(url: URL, patterns: readonly RegExp[]): boolean {
  const bare = Object.assign(new URL(url), { username: '', password: '', hash: '' }).href
  const spellings = [bare, bare.replaceAll('%20', ' ')]
  return patterns.some((pattern) => spellings.some((text) => pattern.test(text)))
}

/** One call of `open`: its arguments, and the files that it has made and must remove. */
export class OpenContext {
  /** The source, safe to put in a message. */
  readonly shownUrl: string
  /** The store, if it is a folder. */
  readonly store: string | undefined
  /** The archive in the store that is deleted on release. */
  storedFile: string | undefined
  /** An earlier call stored that file, so it outlasts a failure of this one. */
  isAdopted = false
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

  /** Makes a package of what `find` finds, or rejects with a `ServeError` and leaves nothing behind. */
  async run<Found>(find: (context: OpenContext) => Promise<Found>) {
    const { signal } = this.options
    try {
      signal?.throwIfAborted()
      const found = await find(this)
      signal?.throwIfAborted()
      const storedAs = this.storedFile && basename(this.storedFile)
      const release: ModelPackage['release'] = (how) => this.#release(how?.keepDownload ?? false)
      return { ...found, url: this.url, storedAs, release }
    } catch (error) {
      await this.#release(this.isAdopted)
      if (signal?.aborted)
        throw new ServeError('CANCELLED', `Opening ${this.shownUrl} was cancelled`)
      if (error instanceof ServeError) throw error
      throw new ServeError('INTERNAL', `Cannot open ${this.shownUrl}`, messageOf(error))
    }
  }

  /** Throws unless whoever named the source may have it. Gives its scheme, if it is a URL. */
  checkSource(): string | undefined {
    const { url, kind } = this
    if (url.trim() === '')
      throw new ServeError(kind.notFoundCode, 'empty url', 'Give a file, a folder or a URL.')
    if (this.options.namedBy === 'api' && /(^|[/\\])(\.|%2e){2}([/\\]|$)/i.test(url)) {
      const fix = `Give a name in the ${kind.noun} store, or a URL without "..".`
      throw new ServeError(
        kind.notFoundCode,
        `Relative path is not allowed in url: ${this.shownUrl}`,
        fix,
      )
    }
    const scheme = /^([a-z][a-z\d+.-]+):\/\//i.exec(url)?.[1]?.toLowerCase()
    if (scheme === undefined) return undefined
    const schemes = [...Object.keys(fetchers), ...(kind.hasHub ? ['hf'] : [])]
    if (!schemes.includes(scheme))
      throw this.notFound(
        `${scheme}:// URLs are not supported. Use one of ${schemes.join('://, ')}://.`,
      )
    if (!URL.canParse(url)) throw this.notFound('That is not a valid URL.')
    this.requireAllowed(new URL(url))
    return scheme
  }

  /** In TorchServe's words. A deployment retries after a transient error. */
  downloadFailed(detail: string, isTransient = false): ServeError {
    const message = `Failed to download archive from: ${this.shownUrl}`
    return new (isTransient ? TransientError : ServeError)('DOWNLOAD_FAILED', message, detail)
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
    return new ServeError(this.kind.notFoundCode, `${this.kind.notFound}: ${this.shownUrl}`, detail)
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
