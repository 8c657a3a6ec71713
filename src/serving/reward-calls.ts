import type { Cancel } from '../base/core/clock.js'
import type { Failure } from '../base/core/errors.js'
import type { ScoringRequest } from '../base/core/generation.js'
import { buffered, failureIn, type InferenceRequest } from '../base/core/inference.js'
import type { Lease, ModelVersion } from '../base/core/servable.js'
import type { Scorer } from '../base/core/worker.js'
import { textOf } from '../base/formats/body.js'
import type { Registry } from './registry.js'
import { mayHaveEffects } from './traffic/canary-run.js'

/** Scores a generator's completions with another served model, as any client would call it. */
export function createScorer(registry: Registry): Scorer {
  return (scoring, request, done) => {
    const lease = acquire(registry, scoring.model)
    if ('code' in lease) {
      done({ failure: lease })
      return () => {}
    }
    if (mayHaveEffects(lease.servable)) request.onEffects?.()
    const rewards: string[] = scoring.pairs.map(() => '')
    const cancels: Cancel[] = []
    const cancel = (): void => {
      for (const it of cancels.splice(0)) it()
    }
    let [pending, hasFailed] = [scoring.pairs.length, false]
    for (const [index, pair] of scoring.pairs.entries()) {
      const listener = buffered((ending) => {
        if (--pending === 0) lease.release()
        if (hasFailed) return
        const failure = ending.kind === 'failed' ? ending.failure : failureIn(ending.payload)
        if (failure !== undefined) {
          hasFailed = true
          done({
            failure: { ...failure, message: `${subject(scoring.model)}: ${failure.message}` },
          })
          cancel()
        } else if (ending.kind === 'done') {
          rewards[index] = textOf(ending.payload)
          if (pending === 0) done({ rewards })
        }
      })
      const pairRequest = scoreRequest(request, lease.servable, pair, index, scoring.truncate)
      cancels.push(lease.servable.infer(pairRequest, listener))
    }
    return cancel
  }
}

function subject(model: string): string {
  return `The reward_model ${JSON.stringify(model)}`
}

function acquire(registry: Registry, model: string): Lease<ModelVersion> | Failure {
  const [name = '', version] = model.split('/')
  const rejection = (cause: string): Failure => ({
    code: 'BAD_REQUEST',
    message: `${subject(model)} ${cause}`,
  })
  let lease: Lease<ModelVersion>
  try {
    lease = registry.acquire(name, version)
  } catch {
    return rejection('is not served. Register it, or name another.')
  }
  if (lease.servable.builtInHandler?.output !== 'generated-text') return lease
  lease.release()
  return rejection('generates text. Name a model that gives a score, such as a text classifier.')
}

export function scoreRequest(
  { id, headers: given, isCheck }: Pick<InferenceRequest, 'id' | 'headers' | 'isCheck'>,
  { builtInHandler }: ModelVersion,
  [prompt, reply]: ScoringRequest['pairs'][number],
  index: number,
  truncate?: boolean,
): InferenceRequest {
  // A text is truncated at its end, where the reply is. In a pair, the reply survives.
  const [type, body] = builtInHandler?.textPairs
    ? ['application/json', JSON.stringify({ text: prompt, text_pair: reply, truncate })]
    : ['text/plain; charset=utf-8', prompt + reply]
  const { traceparent, tracestate } = given
  const headers = {
    'content-type': type,
    ...(traceparent && { traceparent }),
    ...(tracestate && { tracestate }),
  }
  // As a further item of accepted work, it is not rejected for a full queue.
  return { id, headers, body: Buffer.from(body), item: index + 1, isCheck }
}
