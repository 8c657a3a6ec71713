import type { MetricDefinition } from './metrics.js'
import type { envelopes } from './model-settings.js'

/** The server's settings for all Python handlers. */
export interface PythonSettings {
  readonly interpreter: string
  readonly installsRequirements: boolean
  readonly limitsImagePixels: boolean
  readonly envelope: (typeof envelopes)[number] | undefined
  /** The environment variables in which TorchServe's handlers look for its settings. */
  readonly variables: Readonly<Record<string, string | undefined>>
  readonly sequenceHeaders: SequenceHeaders
  readonly metricDefinitions: readonly MetricDefinition[]
  /** The one handler that may lie outside an archive, since the operator chose it. */
  readonly defaultHandler: string
}

export interface SequenceHeaders {
  readonly id: string
  readonly start: string
  readonly end: string
}

export interface PythonHandler {
  /** As in a manifest: `MODULE[.py][:FUNCTION]`. */
  readonly handler: string
  /** Where its module is looked for, before the interpreter's packages. The model's own is first. */
  readonly folders: readonly string[]
}

/** The module that a handler's name stands for in Python, where its folders count for nothing. */
export function pythonModuleOf(handler: string): string {
  return handler.replace(/:\w*$/, '').replace(/^.*[/\\]|\.py$/g, '')
}

/** An id that a server has made. Nobody can guess it, and it never starts a sequence twice. */
export const generatedSequenceId = /^ts-seq-[\da-f-]{36}$/
