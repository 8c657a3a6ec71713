// A model's files on disk, and the contract of what fetches them.
import type { Progress } from './progress.js'

/** The endings of a handler in JavaScript or TypeScript. */
export const scriptExtensions = ['.js', '.mjs', '.cjs', '.ts', '.mts', '.cts']

/** For a message: what an archive may hold as its handler. */
export const handlerEndings = `${scriptExtensions.join(', ')} or .py`

export function isHandlerFile(name: string): boolean {
  return [...scriptExtensions, '.py'].some((ending) => name.endsWith(ending))
}

/** The name of an archive that a deployment has stored. */
export const deployedArchive = /\.deployed-[\da-f]{16}\.mar$/

/** A model's files, on disk and ready to load, whatever source they came from. */
export interface ModelPackage {
  /** The source, as the user gave it. */
  readonly url: string
  readonly directory: string
  /** Set if `directory` holds links or copies: the model's own folder, and each file's own path by its name. */
  readonly origin?: { readonly directory: string; readonly files: ReadonlyMap<string, string> }
  /** The manifest's model name, else the name of the file, folder or hub repository. */
  readonly name: string
  readonly version: string
  readonly runtime: string
  /** The manifest's handler, or the one that a hub model's task calls for. */
  readonly handler: string | undefined
  /** Absolute. The weights that the manifest names, whatever their format, else the ONNX file, which may be in the cache. */
  readonly modelFile: string | undefined
  /** Absolute. The model's YAML config. */
  readonly configFile: string | undefined
  /** Absolute. A Triton folder's `config.pbtxt`, which the YAML config outranks. */
  readonly tritonConfigFile?: string | undefined
  /** The sources of the further versions that a Triton folder asks to have served, highest first. */
  readonly otherVersions?: readonly string[] | undefined
  /** Absolute. The packages that its Python handler needs. */
  readonly requirementsFile?: string | undefined
  /** The manifest names a Python file with the model's class, so the weights are PyTorch's. */
  readonly hasModelClass?: boolean | undefined
  /** A bare ONNX file: the rest of `directory` is not the model's. */
  readonly isBare?: boolean | undefined
  /** It has the default handler for want of another, since Triton has none. */
  readonly isTriton?: boolean | undefined
  /** The base model that alone says how this one pools, and that the hub denies access to. */
  readonly deniedBaseModel?: string | undefined
  /** For function nodes: those of one load share a host, so that a faulty replacement cannot crash the earlier ones. */
  readonly loadId?: string | undefined
  readonly hub?: { readonly repo: string; readonly commit: string } | undefined
  /** Its file name in the model store, if it was downloaded into it. */
  readonly storedAs?: string | undefined
  /**
   * Removes what opening made; safe to call twice. An archive that was downloaded into the model
   * store is deleted too, unless `keepDownload` is set.
   */
  release(options?: { readonly keepDownload?: boolean }): Promise<void>
}

/** Its manifest or its task names one. */
export function hasOwnHandler(model: Pick<ModelPackage, 'handler' | 'isTriton'>): boolean {
  return model.handler !== undefined && !model.isTriton
}

export type Identity = Pick<ModelPackage, 'name'> & { readonly version?: string }

export interface OpenOptions {
  /** The operator may name any path. A client of the API is held to the store and `allowed_urls`. */
  readonly namedBy: 'operator' | 'api'
  /** The client brings a handler, so a hub model's task need not be one with a built-in handler. */
  readonly hasHandler?: boolean | undefined
  /** The one that the client names. It decides which head a graph that is built here gets. */
  readonly handler?: string | undefined
  /** Files and folders to lay beside the model's own, which are left untouched. */
  readonly extraFiles?: readonly string[] | undefined
  /** The handler and the extra files were given for several models, so one with its own handler takes neither. */
  readonly sharesFlags?: boolean | undefined
  /**
   * For a workflow's node: the workflow's folder, which is searched before the store. A download
   * then never goes into the store, since several nodes may name one URL.
   */
  readonly workflowFolder?: string | undefined
  /**
   * What an earlier `open` of this URL left in the store. That file is opened, with no download,
   * and is again deleted on release, but never because opening it failed.
   */
  readonly storedAs?: string | undefined
  /** Called before a download enters the store under that name. A workflow has no version. */
  beforeStoring?(found: Identity, storedAs: string): Promise<void>
  /** Sign the download for S3. */
  readonly isSigned?: boolean | undefined
  /** A deployment starts from it: it is not kept in the store. */
  readonly isForDeployment?: boolean | undefined
  /** An archive's checksum, in hex. */
  readonly sha256?: string | undefined
  readonly signal?: AbortSignal | undefined
  /** In place of the server's own display. */
  onProgress?(progress: Progress): void
}

/** Brings any file or folder that a client of the API names by its URL to this machine. */
export type FileSources = (
  url: string,
  signal: AbortSignal,
) => Promise<{ readonly path: string; release(): Promise<void> }>

export interface ModelSources {
  /** Resolves with the files in place, or rejects with a `ServeError` and leaves nothing behind. */
  open(url: string, options: OpenOptions): Promise<ModelPackage>
  /** The names of the models in the model store, sorted: what `load_models=all` loads. */
  listStore(): Promise<string[]>
  /** Deletes an archive that was `storedAs` this name, if it is still there. */
  removeFromStore(name: string): Promise<void>
}

/** Hands out empty folders that do not outlive the server. */
export interface Scratch {
  makeFolder(): Promise<string>
}
