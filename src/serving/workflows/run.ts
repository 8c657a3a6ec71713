import type { Cancel } from '../../base/core/clock.js'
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
  type OutcomeListener,
  type Payload,
  pastDeadline,
} from '../../base/core/inference.js'
import { noMemory } from '../../base/core/request-memory.js'
import type { Checkpoint, NodeReport } from '../../base/core/run.js'
import type { ModelVersion } from '../../base/core/servable.js'
import type { Responder } from '../../base/formats/open-inference/response.js'
import { asValue } from '../../runtime/wire/values.js'
import type { ClientTimeoutEstimator } from '../scheduling/estimates.js'
import { decideStep } from './conditions.js'
import { mapNode } from './map-node.js'
import type { Node } from './node.js'
import { callNode } from './node-call.js'
import { runFailure } from './node-failure.js'
import { inputFor, itemInputsFor, type NodeInput } from './node-input.js'
import { answerFrom, type End, listOf, tensorAnswerFrom } from './results.js'
import { Step, type StepSetting } from './step.js'
import { longListFor, readsText, textFieldsOf } from './text-nodes.js'

/** What all runs of one workflow share. */
export interface RunSetting extends StepSetting {
  /** Parents come before their children. */
  readonly nodes: readonly Node[]
  readonly revision: string
  readonly name: string
  readonly maxResponseBytes: number
  readonly maxListBytes: number
  readonly patience: ClientTimeoutEstimator
}

const parked: Failure = { code: 'CANCELLED', message: 'The server is stopping.' }

/** One request's way through a workflow. Its listener gets exactly one outcome. */
export class Run {
  readonly #steps: Step[]
  readonly #startedAt: number
  readonly #checkpoints: ReadonlyMap<string, Checkpoint> | undefined
  #unfinished: number
  /** Steps that are calling their node, or saving its result. */
  #active = 0
  #answerBytes = 0
  #cancelDeadline: Cancel | undefined
  #textFields: InferenceRequest['fields']
  #isParking = false
  #isOver = false

  constructor(
    private readonly setting: RunSetting,
    targetOf: (node: Node) => ModelVersion,
    private readonly request: InferenceRequest,
    private readonly listener: OutcomeListener,
  ) {
    this.#startedAt = setting.clock.now()
    this.#unfinished = setting.nodes.length
    this.#steps = setting.nodes.map((node) => new Step(node, targetOf(node), setting, request))
    const usable = request.journal?.checkpoints.filter(
      ({ revision }) => revision === setting.revision,
    )
    this.#checkpoints = usable && new Map(usable.map((it) => [it.report.name, it]))
  }

  start(): void {
    const remainingMs = deadlineOf(this.request) - this.#startedAt
    const expire = (): void => this.#end({ kind: 'failed', failure: pastDeadline(this.request) })
    if (remainingMs <= 0) {
      expire()
      return
    }
    if (Number.isFinite(remainingMs))
      this.#cancelDeadline = this.setting.clock.after(remainingMs, expire)
    this.request.journal?.onPark(() => this.#park())
    this.#advance(this.#steps.slice(0, 1))
  }

  cancel(): void {
    const now = this.setting.clock.now()
    if (!this.#isOver && this.request.journal === undefined) {
      this.setting.patience.disconnected(now - this.#startedAt, now)
    }
    this.#end({ kind: 'failed', failure: clientLeft })
  }

  /** Withdraws the calls that no worker has yet, and lists, which would start over anyway. */
  #park(): void {
    this.#isParking = true
    for (const step of this.#steps) {
      if (step.report.state !== 'running' || (step.isOnWorker && step.node.spec.map === undefined))
        continue
      step.cancel?.()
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
    if (this.#unfinished === 0) {
      this.#end(this.#answer())
    } else if (this.#isParking && this.#active === 0) {
      this.#end({ kind: 'failed', failure: parked })
    } else {
      this.#reportProgress()
    }
  }

  #answer(): FinalOutcome {
    const ends = this.#steps
      .filter(({ node }) => node.isEnd)
      .map(({ node, result }): End => [node.name, result])
    try {
      const responder = this.#responder()
      if (this.request.protocol)
        return { kind: 'done', payload: tensorAnswerFrom(ends, this.request, responder) }
      const payload = answerFrom(ends)
      const bytes = Buffer.byteLength(payload.data)
      if (bytes <= responder.maxBytes) return { kind: 'done', payload }
      return { kind: 'failed', failure: responseTooLarge(bytes, responder) }
    } catch (error) {
      if (error instanceof ServeError) return { kind: 'failed', failure: failureOf(error) }
      const message = "The end nodes' results do not fit in one answer."
      return { kind: 'failed', failure: { code: 'INTERNAL', message, detail: messageOf(error) } }
    }
  }

  /** What a text model gives for a list has the limit of a list, as when it is called itself. */
  #responder(): Responder {
    const { name, maxResponseBytes, maxListBytes } = this.setting
    const isList = this.#steps.some(({ node, target }) => node.isEnd && readsText(target))
    return { name, version: undefined, isList, maxBytes: isList ? maxListBytes : maxResponseBytes }
  }

  #begin(step: Step): 'called' | 'ended' {
    const { name, parents, spec } = step.node
    const given = this.#takeResults(parents)
    const checkpoint = this.#checkpoints?.get(name)
    if (checkpoint !== undefined) {
      Object.assign(step.report, checkpoint.report)
      step.result = checkpoint.result
      return 'ended'
    }
    const decision = decideStep(spec, given, step.givesBody)
    if (decision.kind === 'call') {
      this.#call(step, given, decision.items ?? longListFor(step.target, spec, given))
      return 'called'
    }
    step.result = decision.result
    step.conclude('skipped')
    return 'ended'
  }

  #takeResults(parents: readonly Node[]): NodeInput['values'] {
    const given: [string, Uint8Array][] = []
    for (const { name, index } of parents) {
      const parent = this.#stepAt(index)
      if (parent.result !== undefined) given.push([name, asValue(parent.result)])
      if (--parent.unstartedChildren === 0) parent.result = undefined
    }
    return given
  }

  #call(step: Step, given: NodeInput['values'], items: readonly unknown[] | undefined): void {
    const { node } = step
    const headers = step.startSpan()
    const input = inputFor(node.spec, given, this.request, headers, this.#fieldsFor(step))
    const site = step.start(this.#wantedBy(node), () => this.#reportProgress())
    this.#active += 1
    if (items === undefined) {
      step.cancel = callNode(site, input, (ending) => {
        if (ending.kind === 'failed') return this.#fail(step, ending.failure)
        const refusal = this.#keep(step, ending.payload)
        if (refusal === undefined) this.#succeed(step, ending.payload)
        else this.#fail(step, refusal)
      })
      return
    }
    const inputs = itemInputsFor(node.spec, given, input, items)
    const keep = (result: Payload): Failure | undefined => this.#keep(step, result)
    step.cancel = mapNode(site, items.length, inputs, keep, (ending, position) => {
      if ('code' in ending) {
        const where = node.spec.map === undefined && ending !== noMemory ? `Item ${position}: ` : ''
        return this.#fail(step, { ...ending, message: where + ending.message })
      }
      try {
        this.#succeed(step, listOf(ending, step.givesBody))
      } catch (error) {
        this.#fail(step, { code: 'INTERNAL', message: messageOf(error) })
      }
    })
  }

  /** Counts a result, or gives the reason why it cannot be kept. The answer has a limit of its own. */
  #keep(step: Step, result: Payload): Failure | undefined {
    if (step.givesBody) {
      this.#answerBytes += result.data.length
      const limit = this.#responder()
      if (this.#answerBytes > limit.maxBytes)
        return responseTooLarge(`at least ${this.#answerBytes}`, limit)
    }
    return step.reserve(result)
  }

  /** A user's handler would take them for inputs. */
  #fieldsFor({ node, target }: Step): InferenceRequest['fields'] {
    if (!readsText(target)) return undefined
    if (node.parents.length === 0) return this.request.fields
    this.#textFields ??= textFieldsOf(this.request)
    return this.#textFields
  }

  /** A node with children may use half of the time that the client has left, or probably has. */
  #wantedBy({ isEnd }: Node): number {
    if (this.request.journal !== undefined) return Number.POSITIVE_INFINITY
    const now = this.setting.clock.now()
    const deadline = deadlineOf(this.request)
    const endsAt = Number.isFinite(deadline)
      ? deadline
      : this.#startedAt + this.setting.patience.at(now)
    return isEnd ? endsAt : (now + endsAt) / 2
  }

  #succeed(step: Step, result: Payload): void {
    step.result = result
    step.conclude('succeeded')
    const goOn = (): void => {
      this.#active -= 1
      this.#advance(this.#release(step))
    }
    const { journal } = this.request
    if (journal === undefined || this.#unfinished === 1) {
      goOn()
      return
    }
    // The children wait for the disk, so that a finished node never runs again.
    void journal.save({ revision: this.setting.revision, report: step.report, result }).then(goOn)
  }

  /** Returns the children that waited for this step alone. */
  #release({ node }: Step): Step[] {
    this.#unfinished -= 1
    for (const { index } of node.parents)
      if (--this.#stepAt(index).unfinishedChildren === 0) this.#stepAt(index).forget()
    const children = node.children.map(({ index }) => this.#stepAt(index))
    return children.filter((child) => --child.unfinishedParents === 0)
  }

  #fail(step: Step, cause: Failure): void {
    if (isUnavailable(cause) && this.request.journal !== undefined) {
      // A job can wait for the node's workers, and go on from its checkpoints.
      step.report.state = 'pending'
      this.#end({ kind: 'failed', failure: cause })
      return
    }
    step.conclude('failed', cause)
    this.#end({ kind: 'failed', failure: runFailure(cause, step.report, this.request.id) })
  }

  #end(ending: FinalOutcome): void {
    if (this.#isOver) return
    this.#isOver = true
    this.#cancelDeadline?.()
    for (const step of this.#steps) step.close()
    const runMs = this.setting.clock.now() - this.#startedAt
    if (ending.kind === 'done') this.setting.patience.responded(runMs)
    this.listener(ending, { queueMs: 0, runMs, batchSize: 0, nodes: this.#reports() })
  }

  #reportProgress(): void {
    this.request.journal?.progress(this.#reports())
  }

  #reports(): NodeReport[] {
    return this.#steps.map(({ report }) => report)
  }

  #stepAt(index: number): Step {
    return this.#steps[index] as Step
  }
}
