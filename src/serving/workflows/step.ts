import type { Cancel, Clock } from '../../base/core/clock.js'
import { type Failure, isClientError } from '../../base/core/errors.js'
import type { Headers, InferenceRequest, Payload } from '../../base/core/inference.js'
import type { Logger } from '../../base/core/logger.js'
import type { NodeReport } from '../../base/core/run.js'
import type { ModelVersion } from '../../base/core/servable.js'
import type { Span, Tracer } from '../../base/core/tracing.js'
import type { WorkflowObserver } from '../../base/core/workflow.js'
import type { Node } from './node.js'
import type { CallSite } from './node-call.js'
import { causeOf } from './node-failure.js'

export interface StepSetting {
  readonly clock: Clock
  readonly logger: Logger
  readonly observer: WorkflowObserver
  readonly tracer?: Tracer | undefined
}

/** About what it takes to keep one result, however short. */
const bytesPerResult = 96

/** One node within one run: its report, its span, and the memory that its results hold. */
export class Step {
  /** Its result goes into the answer as it is, so the worker writes it as an HTTP body. */
  readonly givesBody: boolean
  readonly report: { -readonly [Key in keyof NodeReport]: NodeReport[Key] }
  unfinishedParents: number
  /** Once none is left, the result is let go: it may be large. */
  unstartedChildren: number
  /** Until none is left, the result counts against the memory budget. */
  unfinishedChildren: number
  /** Undefined if it was skipped and gives nothing. */
  result: Payload | undefined
  cancel: Cancel | undefined
  /** Its latest try has left the queue. */
  isOnWorker = false
  #reservedBytes = 0
  #startedAt = 0
  #span: Span | undefined

  constructor(
    readonly node: Node,
    readonly target: ModelVersion,
    private readonly setting: StepSetting,
    private readonly request: InferenceRequest,
  ) {
    this.givesBody = node.isEnd && request.protocol === undefined
    this.report = { name: node.name, state: 'pending', attempts: 0, ms: 0 }
    this.unfinishedParents = node.parents.length
    this.unstartedChildren = this.unfinishedChildren = node.children.length
  }

  /** Returns the headers that put its calls within the span. */
  startSpan(): Headers {
    const { name } = this.node
    const { headers } = this.request
    this.#span = this.setting.tracer?.start(`node ${name}`, headers, { 'node.name': name })
    return this.#span?.headers ?? headers
  }

  start(wantedBy: number, onRetry: () => void): CallSite {
    const { node, target, report, request } = this
    const { clock, logger, observer } = this.setting
    this.#startedAt = clock.now()
    report.state = 'running'
    return {
      node,
      target,
      clock,
      reservation: request.reservation,
      wantsValue: !this.givesBody,
      wantedBy,
      onWorker: () => {
        this.isOnWorker = true
      },
      onAttempt: (attempt) => {
        this.isOnWorker = false
        report.attempts = Math.max(report.attempts, attempt)
        if (attempt > 1) onRetry()
      },
      onAttemptEnded: (attempt, failure) => {
        observer.attemptEnded(node.name, failure !== undefined)
        if (failure === undefined || isClientError(failure)) return
        const fields = { requestId: request.id, node: node.name, attempt }
        logger.warn(fields, `Try ${attempt} of ${node.tries} failed: ${causeOf(failure)}`)
      },
    }
  }

  /** Counts a result, or gives the reason why it cannot be kept. */
  reserve({ data }: Payload): Failure | undefined {
    const { reservation } = this.request
    const bytes = data.length + bytesPerResult
    const refusal = this.givesBody
      ? reservation?.reserve('result', bytes)
      : reservation?.reserveBacklog('result', bytes)
    if (refusal === undefined) this.#reservedBytes += bytes
    return refusal
  }

  forget(): void {
    this.request.reservation?.release('result', this.#reservedBytes)
    this.#reservedBytes = 0
  }

  conclude(state: NodeReport['state'], cause?: Failure): void {
    const { report, setting } = this
    this.#span?.end(cause, { 'node.state': state, 'node.attempts': report.attempts })
    this.#span = undefined
    if (report.state === 'running') report.ms = setting.clock.now() - this.#startedAt
    report.state = state
    this.cancel = undefined
    setting.observer.nodeEnded(report)
  }

  /** Its run is over. */
  close(): void {
    this.forget()
    // A job's node that was withdrawn will be called again.
    if (this.report.state === 'pending') this.#span?.end(undefined, { 'node.state': 'pending' })
    if (this.report.state !== 'running') return
    this.cancel?.()
    this.conclude('cancelled')
  }
}
