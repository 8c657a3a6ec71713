import type { Cancel, Clock } from '../core/clock.js'
import { errorFrom, serverStopping } from '../core/errors.js'
import type { InferenceRequest, OutcomeListener, Target } from '../core/inference.js'
import type { Lease } from '../core/servable.js'
import { callTraced, type Tracer } from '../core/tracing.js'
import type { Registry } from '../registry/registry.js'
import type { WorkflowRegistry } from '../registry/workflow-registry.js'
import { type ItemList, ListCalls } from './list-calls.js'

export type Health =
  { readonly isHealthy: true } | { readonly isHealthy: false; readonly cause: string }

/** Prediction and health, once for every protocol. */
export class InferenceService {
  readonly #registry: Registry
  readonly #workflows: WorkflowRegistry
  readonly #lists: ListCalls
  readonly #tracer: Tracer | undefined
  #phase: 'starting' | 'serving' | 'stopping' = 'starting'
  #closedAt = Number.POSITIVE_INFINITY
  #underWay = 0
  #onIdle: (() => void) | undefined

  constructor(
    registry: Registry,
    workflows: WorkflowRegistry,
    clock: Clock,
    tracer: Tracer | undefined,
  ) {
    this.#tracer = tracer
    this.#lists = new ListCalls(clock)
    this.#workflows = workflows
    this.#registry = registry
  }

  enter(phase: 'serving' | 'stopping'): void {
    this.#phase = phase
  }

  /** Refuses the requests that begin to arrive after `now`. Resolves once none is under way. */
  drain(now: number): Promise<void> {
    this.#closedAt = now
    return new Promise((resolve) => {
      this.#onIdle = resolve
      if (this.#underWay === 0) resolve()
    })
  }

  /** Throws if there is no such target. */
  acquire({ kind, name, version }: Target): Lease {
    return kind === 'model' ? this.#registry.acquire(name, version) : this.#workflows.acquire(name)
  }

  /**
   * Throws if there is no such target. Otherwise the listener gets exactly one final outcome. With
   * a `list`, its items take the place of the request's body.
   */
  infer(
    target: Target,
    request: InferenceRequest,
    listener: OutcomeListener,
    list?: ItemList,
  ): Cancel {
    if ((request.arrivedAt ?? 0) > this.#closedAt) throw errorFrom(serverStopping)
    const lease = this.acquire(target)
    this.#underWay += 1
    const hear: OutcomeListener = (outcome, timing) => {
      if (outcome.kind !== 'chunk') {
        lease.release()
        if (--this.#underWay === 0) this.#onIdle?.()
      }
      listener(outcome, timing)
    }
    if (list === undefined) return lease.servable.infer(request, hear)
    const call = (given: InferenceRequest, end: OutcomeListener): Cancel =>
      this.#lists.call(lease.servable, given, list, end)
    if (this.#tracer === undefined || list.count === 1) return call(request, hear)
    const traced = { name: `list ${target.name}`, attributes: { 'list.size': list.count } }
    return callTraced(this.#tracer, traced, request, hear, call)
  }

  health(): Health {
    if (this.#phase !== 'serving')
      return { isHealthy: false, cause: `The server is ${this.#phase}.` }
    for (const { name, ailment } of this.#registry.defaults()) {
      if (ailment !== undefined) return { isHealthy: false, cause: `${name}: ${ailment}` }
    }
    return { isHealthy: true }
  }
}
