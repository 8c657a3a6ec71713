import { isModelKey } from '../../base/config/model-config.js'
import { redactUrl } from '../../base/formats/messages.js'
import type { ExampleSource, Spec } from './spec.js'

/** A spec as it may be shown and kept. A URL may hold a signature, and examples are users' data. */
export function shownSpec(spec: Spec): Spec {
  const { source, handler, extraFiles, config, samples, store, score } = spec
  return {
    ...spec,
    source: redactUrl(source),
    handler: handler && redactUrl(handler),
    extraFiles: extraFiles.map(redactUrl),
    config: config && shownConfig(config),
    samples: samples && shownExamples(samples),
    store: store && redactUrl(store),
    score: score && { ...score, data: shownExamples(score.data) },
  }
}

function shownExamples(source: ExampleSource): string {
  return typeof source === 'string' ? redactUrl(source) : `(${source.length} in the spec)`
}

/** What is not the server's own setting is the handler's, and any of that may be a password. */
function shownConfig(config: NonNullable<Spec['config']>): Spec['config'] {
  return Object.fromEntries(
    Object.entries(config).map(([key, value]) => [key, isModelKey(key) ? value : '(hidden)']),
  )
}
