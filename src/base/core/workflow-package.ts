// A workflow's checked spec and its files on disk.
import type { ModelSources, OpenOptions } from './model-package.js'

/** A place in a parent's result, such as `detect.boxes[0]`. */
export interface ResultPath {
  readonly parent: string
  readonly steps: readonly string[]
  /** As written, for messages. */
  readonly text: string
}

export type Comparison = '==' | '!=' | '<' | '<=' | '>' | '>='

export type Condition =
  | { readonly path: ResultPath; readonly test: 'present' | 'absent' }
  | {
      readonly path: ResultPath
      readonly test: Comparison
      readonly value: string | number | boolean | null
    }

/** TorchServe's six keys. Each is undefined where the spec does not give it. */
export interface NodeSettings {
  readonly minWorkers: number | undefined
  readonly maxWorkers: number | undefined
  readonly batchSize: number | undefined
  readonly maxBatchDelayMs: number | undefined
  readonly retryAttempts: number | undefined
  readonly timeoutMs: number | undefined
}

export type NodeSource =
  /** An export of the workflow's handler file, named as the node is. */
  | { readonly kind: 'function' }
  /** A model that the workflow loads for itself. */
  | { readonly kind: 'url'; readonly url: string; readonly handler: string | undefined }
  /** A model that is already registered. Without a version, each run takes the default. */
  | { readonly kind: 'registered'; readonly name: string; readonly version: string | undefined }

export interface NodeSpec {
  readonly name: string
  readonly source: NodeSource
  /** `FILE:LINE` of its `url` or `model` key, or of its first mention in `dag`. */
  readonly origin: string
  readonly parents: readonly string[]
  readonly children: readonly string[]
  /**
   * Its own keys over the spec's defaults. Function and registered nodes inherit only
   * `retryAttempts` and `timeoutMs`.
   */
  readonly settings: NodeSettings
  /** The node is skipped unless this holds. */
  readonly when: Condition | undefined
  /** What a skipped node gives its children instead. */
  readonly otherwise: { readonly value: unknown } | undefined
  /** The node is called once for each item of this list. */
  readonly map: ResultPath | undefined
}

export interface WorkflowSpec {
  readonly defaults: NodeSettings
  /** Parents come before their children, so the first is the one start node. */
  readonly nodes: readonly NodeSpec[]
  /** The `dag` map as written, in its order. */
  readonly dag: readonly (readonly [node: string, children: readonly string[]])[]
  /** Remarks for the log, such as a model that `dag` does not use. */
  readonly notes: readonly string[]
}

/** A workflow's files, on disk and checked. */
export interface WorkflowPackage {
  /** The source, as the user gave it. */
  readonly url: string
  readonly directory: string
  readonly name: string
  readonly spec: WorkflowSpec
  /** Absolute. Defined if the spec has a function node. */
  readonly handlerFile: string | undefined
  /** A digest of the spec and the handler file, which changes when they do. */
  readonly digest: string
  /** Its file name in the workflow store, if it was downloaded into it. */
  readonly storedAs: string | undefined
  /** As `ModelPackage.release`. */
  release(options?: { readonly keepDownload?: boolean }): Promise<void>
}

/** As those of models, but for the workflow store. */
export interface WorkflowSources extends Omit<ModelSources, 'open'> {
  /** Resolves with the files in place, or rejects with a `ServeError` and leaves nothing behind. */
  open(
    url: string,
    options: Pick<OpenOptions, 'namedBy' | 'signal' | 'storedAs' | 'beforeStoring' | 'isSigned'> & {
      /** A workflow is being replaced, so a download whose name is taken is stored under another. */
      readonly isReplacement?: boolean | undefined
    },
  ): Promise<WorkflowPackage>
}
