import type { Cancel } from './clock.js'
import type { Failure } from './errors.js'
import type { Headers, InferenceRequest, OutcomeListener } from './inference.js'

export type Attributes = Readonly<Record<string, string | number | undefined>>

export interface Span {
  /** Those that it was started with, but with this span as the parent that they name. */
  readonly headers: Headers
  /** A child that is over. Its times are in milliseconds before now. */
  addPast(name: string, startedAgo: number, endedAgo: number, attributes?: Attributes): void
  end(failure: Pick<Failure, 'code' | 'message'> | undefined, attributes?: Attributes): void
}

/** A trace travels in a request's `traceparent` header, so handlers and stored jobs carry it too. */
export interface Tracer {
  /** An entry span is the first in this server. */
  start(name: string, parent: Headers, attributes: Attributes, isEntry?: boolean): Span
}

export interface Traced {
  readonly name: string
  readonly attributes: Attributes
  /** It has a queue, and runs requests in batches. */
  readonly hasQueue?: boolean
}

/** Makes one call within a span. */
export function callTraced(
  tracer: Tracer,
  { name, attributes, hasQueue }: Traced,
  request: InferenceRequest,
  listener: OutcomeListener,
  call: (request: InferenceRequest, listener: OutcomeListener) => Cancel,
): Cancel {
  const isEntry = request.node === undefined && request.item === undefined
  const span = tracer.start(
    name,
    request.headers,
    { ...attributes, 'request.id': request.id },
    isEntry,
  )
  return call({ ...request, headers: span.headers }, (outcome, timing) => {
    if (outcome.kind !== 'chunk') {
      const { queueMs, runMs, batchSize } = timing
      if (hasQueue) span.addPast('queue', queueMs + runMs, runMs)
      if (hasQueue && batchSize > 0) span.addPast('batch', runMs, 0, { 'batch.size': batchSize })
      span.end(outcome.kind === 'failed' ? outcome.failure : undefined)
    }
    listener(outcome, timing)
  })
}

export interface TraceSettings {
  readonly url: string
  readonly protocol: 'http/protobuf' | 'http/json' | 'grpc'
  readonly isGzipped: boolean
  readonly timeoutMs: number | undefined
  /** From 0 to 1. */
  readonly sampledShare: number
  /** A client's own choice of whether to sample outranks the share. */
  readonly followsClient: boolean
  /** Whether `traceparent` is read and passed on. */
  readonly propagates: boolean
  /** Invalid variables that the exporter would read by itself. */
  readonly hiddenVariables: readonly string[]
  /** These two are options of the SDK, by its names. */
  readonly batching: Readonly<Record<string, number | undefined>>
  readonly spanLimits: Readonly<Record<string, number | undefined>>
}
