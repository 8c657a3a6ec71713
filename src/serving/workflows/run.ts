import type { Cancel, Clock } from '../../base/core/clock.js'
import {
  clientLeft,
  type Failure,
  failureOf,
  isUnavailable,
  messageOf,
  responseTooLarge,
  ServeError,
} from '../../base/core/errors.js'
import {
  deadlineOf,
  type FinalOutcome,
  type InferenceRequest,
  type NodeReport,
  type OutcomeListener,
  type Payload,
  pastDeadline,
} from '../../base/core/inference.js'
import type { Logger } from '../../base/core/logger.js'
import type { ModelVersion } from '../../base/core/servable.js'
import type { Tracer } from '../../base/core/tracing.js'
import type { WorkflowObserver } from '../../base/telemetry/workflow-counters.js'
import { asValue } from '../../runtime/wire/values.js'
import type { ClientTimeoutEstimator } from '../scheduling/estimates.js'
import { decideStep } from './conditions.js'
import type { Node } from './node.js'
import { type End, responseFrom, tensorResponseFrom } from './results.js'
import { Step } from './step.js'

/** What all runs of one workflow share. */
export interface RunContext {
  readonly name: string
  /** Parents come before their children. */
  readonly nodes: readonly Node[]
  /** A job's checkpoints are used only by the revision that saved them. */
  readonly revision: string
  readonly maxResponseBytes: number
  readonly maxListBytes: number
  readonly clientTimeout: ClientTimeoutEstimator
  readonly clock: Clock
  readonly logger: Logger
  readonly observer: WorkflowObserver
  readonly tracer?: Tracer | undefined
}

const parked: Failure = { code: 'CANCELLED', message: 'The server is stopping.' }

/** One request's way through a workflow. Its listener gets exactly one outcome. */
export class Run {
  readonly #steps = new Map<string, Step>()
  readonly #reports: NodeReport[] = []
  readonly #ends: Step[] = []
  readonly #startedAt: number
  #unfinished: number
  /** Steps that are calling their node, or saving its result. */
  #active = 0
  #responseBytes = 0
  #cancelDeadline: Cancel | undefined
  #isParking = false
  #isOver = false

  constructor(
    readonly context: RunContext,
    targetOf: (node: Node) => ModelVersion,
    readonly request: InferenceRequest,
    private readonly listener: OutcomeListener,
  ) {
    this.#startedAt = context.clock.now()
    this.#unfinished = context.nodes.length
    for (const node of context.nodes) {
      const step = new Step(node, targetOf(node), this)
      this.#steps.set(node.name, step)
      this.#reports.push(step.report)
      if (node.isEnd) this.#ends.push(step)
    }
  }

  start(): void {
    const remainingMs = deadlineOf(this.request) - this.#startedAt
    const expire = (): void => this.#end({ kind: 'failed', failure: pastDeadline(this.request) })
    if (remainingMs <= 0) {
      expire()
      return
    }
    if (Number.isFinite(remainingMs))
      this.#cancelDeadline = this.context.clock.after(remainingMs, expire)
    this.request.journal?.onPark(() => this.#park())
    this.#advance([...this.#steps.values()].slice(0, 1))
  }

  cancel(): void {
    const now = this.context.clock.now()
    if (!this.#isOver && this.request.journal === undefined)
      this.context.clientTimeout.disconnected(now - this.#startedAt, now)
    this.#end({ kind: 'failed', failure: clientLeft })
  }

  /** A node with children may use half of the time that the client has left, or probably has. */
  wantedBy({ isEnd }: Node): number {
    if (this.request.journal !== undefined) return Number.POSITIVE_INFINITY
    const now = this.context.clock.now()
    const deadline = deadlineOf(this.request)
    const endsAt = Number.isFinite(deadline)
      ? deadline
      : this.#startedAt + this.context.clientTimeout.at(now)
    return isEnd ? endsAt : (now + endsAt) / 2
  }

  /** Returns a failure as soon as the response is known to be too large. */
  countResponseBytes(bytes: number): Failure | undefined {
    this.#responseBytes += bytes
    const limit = this.#responder()
    if (this.#responseBytes <= limit.maxBytes) return undefined
    return responseTooLarge(`at least ${this.#responseBytes}`, limit)
  }

  reportProgress(): void {
    this.request.journal?.progress(this.#reports)
  }

  /** Withdraws the calls that no worker has yet, and maps, which would start over anyway. */
  #park(): void {
    this.#isParking = true
    for (const step of this.#steps.values()) {
      if (step.report.state !== 'running' || (step.isOnWorker && step.node.spec.map === undefined))
        continue
      step.cancelCalls()
      step.report.state = 'pending'
      this.#active -= 1
    }
    this.#advance([])
  }

  /** Starts these steps, and those that become ready because they end without a call. */
  #advance(ready: Step[]): void {
    for (const step of ready) {
      if (this.#isOver || this.#isParking) break
      try {
        if (this.#begin(step) === 'ended') ready.push(...this.#release(step))
      } catch (error) {
        this.#fail(step, { code: 'INTERNAL', message: messageOf(error) })
      }
    }
    if (this.#isOver) return
    if (this.#unfinished === 0) this.#end(this.#response())
    else if (this.#isParking && this.#active === 0) this.#end({ kind: 'failed', failure: parked })
    else this.reportProgress()
  }

  #begin(step: Step): 'called' | 'ended' {
    const { node, target } = step
    const inputs: [string, Uint8Array][] = []
    for (const name of node.spec.parents) {
      const parent = this.#stepOf(name)
      if (parent.result !== undefined) inputs.push([name, asValue(parent.result)])
      if (--parent.unstartedChildren === 0) parent.result = undefined
    }
    const checkpoint = this.request.journal?.checkpoints.find(
      ({ revision, report }) => report.name === node.name && revision === this.context.revision,
    )
    if (checkpoint !== undefined) {
      Object.assign(step.report, checkpoint.report)
      step.result = checkpoint.result
      return 'ended'
    }
    const decision = decideStep(node.spec, inputs, step.returnsBody)
    if (decision.kind === 'skip') {
      step.result = decision.result
      step.finish('skipped')
      return 'ended'
    }
    this.#active += 1
    step.start(inputs, decision.items ?? node.longListIn(inputs, target), (outcome) => {
      if (outcome.kind === 'done') this.#succeed(step, outcome.payload)
      else this.#fail(step, outcome.failure)
    })
    return 'called'
  }

  #succeed(step: Step, result: Payload): void {
    step.result = result
    step.finish('succeeded')
    const next = (): void => {
      this.#active -= 1
      this.#advance(this.#release(step))
    }
    const { journal } = this.request
    const { revision } = this.context
    // A job's children wait for the disk, so that a finished node never runs again.
    if (journal === undefined || this.#unfinished === 1) next()
    else void journal.save({ revision, report: step.report, result }).then(next)
  }

  #fail(step: Step, cause: Failure): void {
    // A job can wait for the node's workers, and continue from its checkpoints.
    const canWait = isUnavailable(cause) && this.request.journal !== undefined
    if (canWait) step.report.state = 'pending'
    else step.finish('failed', cause)
    this.#end({ kind: 'failed', failure: canWait ? cause : step.runFailure(cause) })
  }

  /** Returns the children that waited for this step alone. */
  #release({ node: { spec } }: Step): Step[] {
    this.#unfinished -= 1
    for (const name of spec.parents)
      if (--this.#stepOf(name).unfinishedChildren === 0) this.#stepOf(name).releaseMemory()
    const children = spec.children.map((name) => this.#stepOf(name))
    return children.filter((child) => --child.unfinishedParents === 0)
  }

  #response(): FinalOutcome {
    const ends = this.#ends.map(({ node, result }): End => [node.name, result])
    try {
      const responder = this.#responder()
      if (this.request.protocol)
        return { kind: 'done', payload: tensorResponseFrom(ends, this.request, responder) }
      const payload = responseFrom(ends)
      const bytes = Buffer.byteLength(payload.data)
      if (bytes <= responder.maxBytes) return { kind: 'done', payload }
      return { kind: 'failed', failure: responseTooLarge(bytes, responder) }
    } catch (error) {
      if (error instanceof ServeError) return { kind: 'failed', failure: failureOf(error) }
      const message = "The end nodes' results do not fit in one response."
      return { kind: 'failed', failure: { code: 'INTERNAL', message, detail: messageOf(error) } }
    }
  }

  #responder() {
    const { name, maxResponseBytes, maxListBytes } = this.context
    const isList = this.#ends.some(({ node, target }) => node.respondsWithList(target))
    return { name, version: undefined, isList, maxBytes: isList ? maxListBytes : maxResponseBytes }
  }

  #end(outcome: FinalOutcome): void {
    if (this.#isOver) return
    this.#isOver = true
    this.#cancelDeadline?.()
    for (const step of this.#steps.values()) step.close()
    const runMs = this.context.clock.now() - this.#startedAt
    if (outcome.kind === 'done') this.context.clientTimeout.responded(runMs)
    this.listener(outcome, { queueMs: 0, runMs, batchSize: 0, nodes: this.#reports })
  }

  #stepOf(name: string): Step {
    return this.#steps.get(name) as Step
  }
}
