import type { Stats } from 'node:fs'
import { isWorkflowFolder } from '../archive/workflow-layout.js'
import type { ErrorCode } from '../core/errors.js'

/** How models and workflows differ in where they are found, and in TorchServe's words for them. */
export interface SourceKind {
  /** Also names its store's key and flag: `model_store`, `--model-store`. */
  readonly noun: 'model' | 'workflow'
  readonly endings: RegExp
  readonly notFoundCode: ErrorCode
  readonly nameTakenCode: ErrorCode
  /** The URL schemes beyond http(s) and file. */
  readonly otherSchemes: readonly string[]
  readonly noStore: string
  notFound(url: string): string
  nameTaken(fileName: string): string
  /** Whether an entry of the store is of this kind. One folder may be both stores. */
  matches(path: string, stats: Stats): Promise<boolean>
}

export const modelKind: SourceKind = {
  noun: 'model',
  endings: /\.(mar|model|tar\.gz|tgz|onnx)$/i,
  notFoundCode: 'MODEL_NOT_FOUND',
  nameTakenCode: 'INTERNAL',
  otherSchemes: ['s3', 'hf'],
  noStore: 'Model store has not been configured.',
  notFound: (url) => `Model not found at: ${url}`,
  nameTaken: (fileName) => `Model file already exists ${fileName}`,
  async matches(path, stats) {
    // A folder that may not be read is listed, so that loading it says why.
    if (stats.isDirectory()) return !(await isWorkflowFolder(path).catch(() => false))
    return stats.isFile() && this.endings.test(path)
  },
}

export const workflowKind: SourceKind = {
  noun: 'workflow',
  endings: /\.war$/i,
  notFoundCode: 'WORKFLOW_NOT_FOUND',
  nameTakenCode: 'FILE_EXISTS',
  otherSchemes: ['s3'],
  noStore: 'Workflow store has not been configured.',
  notFound: (url) => `Workflow not found in workflow store: ${url}`,
  nameTaken: (fileName) => fileName,
  async matches(path, stats) {
    if (stats.isDirectory()) return isWorkflowFolder(path).catch(() => false)
    return stats.isFile() && this.endings.test(path)
  },
}
