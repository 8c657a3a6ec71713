import { basename } from 'node:path'
import type { Clock } from '../../base/core/clock.js'
import { messageOf, ServeError, TransientError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { ModelPackage, OpenOptions, Scratch } from '../../base/core/model-package.js'
import type { DownloadProgress } from '../../base/core/progress.js'
import { isS3Url } from '../../base/formats/paths.js'
import { redactUrl } from '../../base/formats/redact.js'
import { removePlace, type SourceKind } from './store.js'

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
