import type { Cancel } from '../../base/core/clock.js'
import {
  type Failure,
  isClientError,
  isUnavailable,
  isWorkerCrash,
  messageOf,
} from '../../base/core/errors.js'
import type { FinalOutcome, NodeCall, NodeReport, Payload } from '../../base/core/inference.js'
import { backoffMs } from '../../base/core/retry.js'
import type { ModelVersion } from '../../base/core/servable.js'
import type { Span } from '../../base/core/tracing.js'
import { encodeValue } from '../../runtime/wire/values.js'
import type { Node, NodeRequest } from './node.js'
import { listOf } from './results.js'
import type { Run } from './run.js'

type Done = (outcome: FinalOutcome) => void

const backoff = { firstMs: 50, maxMs: 5000 }
/** About what it takes to keep one result, however short. */
const bytesPerResult = 96
const noBody = new Uint8Array()

/** One node within one run: its calls and their retries, its span, and the memory of its results. */
export class Step {
  /** Its result goes into the response as it is, so the worker writes it as an HTTP body. */
  readonly returnsBody: boolean
  readonly report: { -readonly [Key in keyof NodeReport]: NodeReport[Key] }
  unfinishedParents: number
  /** Once none is left, the result is dropped: it may be large. */
  unstartedChildren: number
  /** Until none is left, the result counts against the memory budget. */
  unfinishedChildren: number
  /** Undefined if it was skipped and has no `otherwise`. */
  result: Payload | undefined
  /** Its latest attempt has left the queue. */
  isOnWorker = false
  /** Each call is in an attempt, or is waiting for its next one. */
  readonly #calls = new Map<NodeRequest, Cancel>()
  #reservedBytes = 0
  #startedAt = 0
  #span: Span | undefined

  constructor(
    readonly node: Node,
    readonly target: ModelVersion,
    private readonly run: Run,
  ) {
    this.returnsBody = node.isEnd && run.request.protocol === undefined
    this.report = { name: node.name, state: 'pending', attempts: 0, ms: 0 }
    this.unfinishedParents = node.spec.parents.length
    this.unstartedChildren = this.unfinishedChildren = node.spec.children.length
  }

  /** Calls the node once, or once for each of `items`, of which there must be at least one. */
  start(inputs: NodeCall['values'], items: readonly unknown[] | undefined, done: Done): void {
    const { node, target, run } = this
    const { name, parents, map } = node.spec
    const { id, headers, rawHeaders, body, protocol } = run.request
    this.#span = run.context.tracer?.start(`node ${name}`, headers, { 'node.name': name })
    // The start node gets the request's body, a join its parents' results by name, and any other
    // node the one result. In a map each item is the body, beside the other parents' results.
    const isJoin = parents.length > 1
    const values = items ? inputs.filter(([it]) => it !== (map?.parent ?? parents[0])) : inputs
    const request: NodeRequest = {
      id: `${id}:${name}`,
      headers: this.#span?.headers ?? headers,
      fields: node.fieldsFor(target, run.request),
      rawHeaders,
      body: isJoin ? noBody : (inputs[0]?.[1] ?? body),
      protocol: parents.length === 0 ? protocol : undefined,
      node: {
        parents,
        values: isJoin ? values : [],
        wantsValue: !this.returnsBody,
        wantedBy: run.wantedBy(node),
        onStart: () => {
          this.isOnWorker = true
        },
      },
    }
    this.#startedAt = run.context.clock.now()
    this.report.state = 'running'
    if (items === undefined) this.#attempt(request, 1, false, done)
    else this.#map(request, items, done)
  }

  cancelCalls(): void {
    for (const cancel of this.#calls.values()) cancel()
    this.#calls.clear()
  }

  releaseMemory(): void {
    this.run.request.reservation?.release('result', this.#reservedBytes)
    this.#reservedBytes = 0
  }

  finish(state: NodeReport['state'], cause?: Failure): void {
    const { report } = this
    const { clock, observer } = this.run.context
    this.#span?.end(cause, { 'node.state': state, 'node.attempts': report.attempts })
    this.#span = undefined
    if (report.state === 'running') report.ms = clock.now() - this.#startedAt
    report.state = state
    observer.nodeEnded(report)
  }

  /** What the client gets: a 4xx or a lack of memory as it is, and otherwise TorchServe's error. */
  runFailure(cause: Failure): Failure {
    if (cause.code === 'REQUEST_MEMORY_FULL') return cause
    const { name, attempts } = this.report
    const where = `In node ${name} of request ${this.run.request.id}`
    if (isClientError(cause)) return { ...cause, detail: `${where}.` }
    const detail = `${where}${attempts > 1 ? `, after ${attempts} attempts` : ''}: ${describe(cause)}`
    return { code: 'NODE_FAILED', message: `Error executing ${name}`, detail }
  }

  /** Its run is over. */
  close(): void {
    this.releaseMemory()
    // A job's node that was withdrawn will be called again.
    if (this.report.state === 'pending') this.#span?.end(undefined, { 'node.state': 'pending' })
    if (this.report.state !== 'running') return
    this.cancelCalls()
    this.finish('cancelled')
  }

  #attempt(request: NodeRequest, attempt: number, isSuspect: boolean, done: Done): void {
    const { node, report, run } = this
    const { clock, logger, observer } = run.context
    this.isOnWorker = false
    report.attempts = Math.max(report.attempts, attempt)
    if (attempt > 1) run.reportProgress()
    const numbered = { ...request, id: `${request.id}:${attempt}`, isSuspect }
    const cancel = node.call(this.target, numbered, run.request.reservation, (outcome) => {
      this.#calls.delete(request)
      observer.attemptEnded(node.name, outcome.kind === 'failed')
      if (outcome.kind === 'done') {
        const failure = this.#reserve(outcome.payload)
        return done(failure ? { kind: 'failed', failure } : outcome)
      }
      const { failure } = outcome
      if (isClientError(failure)) return done(outcome)
      const fields = { requestId: run.request.id, node: node.name, attempt }
      logger.warn(fields, `Attempt ${attempt} of ${node.maxAttempts} failed: ${describe(failure)}`)
      if (attempt === node.maxAttempts) return done(outcome)
      const retry = () => this.#attempt(request, attempt + 1, isWorkerCrash(failure), done)
      this.#calls.set(request, clock.after(backoffMs(backoff, attempt), retry))
    })
    this.#calls.set(request, cancel)
  }

  /** Runs as many items at a time as the node can work on. The first that fails ends the rest. */
  #map(whole: NodeRequest, items: readonly unknown[], done: Done): void {
    const results = new Array<Payload>(items.length)
    let next = 0
    const fail = (failure: Failure): void => {
      this.cancelCalls()
      done({ kind: 'failed', failure })
    }
    const onEnd = (position: number, outcome: FinalOutcome): void => {
      if (outcome.kind === 'done') {
        results[position] = outcome.payload
        fill()
        return
      }
      const { failure } = outcome
      // The client of a long list did not ask for a map, and knows the item only by its position.
      const isNumbered = this.node.spec.map === undefined && failure.code !== 'REQUEST_MEMORY_FULL'
      fail(isNumbered ? { ...failure, message: `Item ${position}: ${failure.message}` } : failure)
    }
    const fill = (): void => {
      let payload: Payload | undefined
      try {
        // One more than fits keeps the workers fed, and shows a function node that it has a backlog.
        for (; next < items.length && this.#calls.size <= this.target.batchRoom; next++) {
          const request = { ...whole, id: `${whole.id}[${next}]`, body: encodeValue(items[next]) }
          this.#attempt(request, 1, false, onEnd.bind(undefined, next))
        }
        if (this.#calls.size === 0) payload = listOf(results, this.returnsBody)
      } catch (error) {
        const where = next < items.length ? `Item ${next}: ` : ''
        fail({ code: 'INTERNAL', message: where + messageOf(error) })
      }
      if (payload !== undefined) done({ kind: 'done', payload })
    }
    fill()
  }

  /** Counts a result against the limits, or returns why it cannot be kept. */
  #reserve({ data }: Payload): Failure | undefined {
    const { reservation } = this.run.request
    const bytes = data.length + bytesPerResult
    const failure = this.returnsBody
      ? (this.run.countResponseBytes(data.length) ?? reservation?.reserve('result', bytes))
      : reservation?.reserveBacklog('result', bytes)
    if (failure === undefined) this.#reservedBytes += bytes
    return failure
  }
}

function describe(failure: Failure): string {
  const { message, detail } = failure
  if (detail === undefined) return message
  // TorchServe's text for a rejection is long, and says nothing that the detail does not.
  if (isUnavailable(failure)) return `The model takes no requests. ${detail}`
  return `${message.replace(/\.$/, '')}: ${detail}`
}
