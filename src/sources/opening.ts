import { rm } from 'node:fs/promises'
import type { Logger } from '../core/logger.js'
import type { ModelPackage, OpenOptions, Scratch } from '../core/model-package.js'
import { redactUrl } from '../formats/redact.js'
import type { DownloadProgress } from './progress.js'

export interface SourceSettings {
  readonly modelStore: string | undefined
  readonly allowedUrls: readonly RegExp[]
  readonly scratch: Scratch
  readonly logger: Logger
  readonly env: NodeJS.ProcessEnv
  onProgress(progress: DownloadProgress): void
}

/** A model's files, found and checked. */
export interface FoundModel extends Omit<ModelPackage, 'url' | 'release'> {
  /** The ONNX file's external data files, relative to its folder. */
  readonly dataFiles: readonly string[]
  /** A bare ONNX file: the rest of `directory` is not the model's. */
  readonly isBare: boolean
}

/** One call of `open`: what was asked, and what it has made that must be removed again. */
export class Opening {
  /** The source, safe to put in a message. */
  readonly shownUrl: string
  /** The archive that this call put in the model store. */
  storedFile: string | undefined
  readonly #folders: string[] = []
  #released: Promise<void> | undefined

  constructor(
    url: string,
    readonly options: OpenOptions,
    readonly settings: SourceSettings,
  ) {
    this.shownUrl = redactUrl(url)
  }

  async makeFolder(): Promise<string> {
    const folder = await this.settings.scratch.makeFolder()
    this.#folders.push(folder)
    return folder
  }

  /** Only the first call acts: by the second, the name in the store may be another model's. */
  release(keepDownload: boolean): Promise<void> {
    const stored = keepDownload || this.storedFile === undefined ? [] : [this.storedFile]
    this.#released ??= this.#remove([...stored, ...this.#folders])
    return this.#released
  }

  async #remove(paths: readonly string[]): Promise<void> {
    for (const path of paths) {
      await rm(path, { recursive: true, force: true }).catch((error: Error) => {
        this.settings.logger.warn(`Cannot remove ${path}: ${error.message}`)
      })
    }
  }
}
