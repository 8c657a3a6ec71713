import type { Cancel } from '../../base/core/clock.js'
import { type Failure, messageOf, ServeError, workersFailed } from '../../base/core/errors.js'
import {
  type InferenceRequest,
  isAlreadyAccepted,
  noTiming,
  type OutcomeListener,
} from '../../base/core/inference.js'
import type { Lease, ModelVersion } from '../../base/core/servable.js'
import { callTraced } from '../../base/core/tracing.js'
import type { ModelGroup, ObserveWorkflow, ServedWorkflow } from '../../base/core/workflow.js'
import type { WorkflowPackage } from '../../base/core/workflow-package.js'
import { ClientTimeoutEstimator } from '../scheduling/estimates.js'
import { linkNodes, type Node } from './node.js'
import { Run, type RunSetting } from './run.js'

/** The registered models, which nodes may share. Both throw if there is no such model. */
export interface SharedModels {
  get(name: string, version: string | undefined): ModelVersion
  acquire(name: string, version: string | undefined): Lease<ModelVersion>
}

export interface WorkflowParts
  extends Pick<RunSetting, 'name' | 'maxResponseBytes' | 'clock' | 'logger' | 'tracer'> {
  readonly files: WorkflowPackage
  /** One member for each node that does not use a registered model, in the order of the nodes. */
  readonly group: ModelGroup
  readonly shared: SharedModels
  /** For a workflow with no model of its own to take them from. */
  readonly queueSize: number
  readonly queueBytes: number
  readonly observe: ObserveWorkflow
}

/** A DAG of models that answers requests as one model does. It decides at the door who gets in. */
export class Workflow implements ServedWorkflow {
  readonly name: string
  readonly files: WorkflowPackage
  readonly ownModels: ReadonlyMap<string, ModelVersion>
  pending = 0
  readonly #setting: RunSetting
  readonly #sharing: readonly Node[]
  readonly #queueSize: number
  readonly #queueBytes: number
  #pendingBytes = 0
  #lastRunMs = 0
  #closed: Promise<void> | undefined

  constructor(private readonly parts: WorkflowParts) {
    const { name, files, group } = parts
    const nodes = linkNodes(files.spec.nodes)
    const owning = nodes.filter(({ spec }) => spec.source.kind !== 'registered')
    const own = group.members.map(({ servable }) => servable)
    this.name = name
    this.files = files
    this.ownModels = new Map(
      own.map((servable, position) => [owning[position]?.name ?? '', servable]),
    )
    this.#sharing = nodes.filter((node) => !this.ownModels.has(node.name))
    const settings = own.map((model) => model.status().settings)
    const least = (key: 'jobQueueSize' | 'jobQueueBytes'): number | undefined =>
      own.length === 0 ? undefined : Math.min(...settings.map((it) => it[key]))
    this.#queueSize = least('jobQueueSize') ?? parts.queueSize
    this.#queueBytes = least('jobQueueBytes') ?? parts.queueBytes
    const revision = [files.digest, ...own.map(({ version }) => version)].join(' ')
    const observer = parts.observe(
      name,
      nodes.map((node) => node.name),
      () => this.pending,
    )
    const maxListBytes = this.#queueBytes
    this.#setting = {
      ...parts,
      nodes,
      revision,
      maxListBytes,
      observer,
      patience: new ClientTimeoutEstimator(),
    }
  }

  get first(): ModelVersion {
    return this.#modelOf(this.#setting.nodes[0] as Node)
  }

  get last(): ModelVersion | undefined {
    const [only, other] = this.#setting.nodes.filter(({ isEnd }) => isEnd)
    return only && !other && !only.spec.map ? this.#modelOf(only) : undefined
  }

  get capacity(): number {
    return this.#setting.nodes.reduce((sum, node) => sum + this.#modelOf(node).capacity, 0)
  }

  get outage(): string | undefined {
    for (const node of this.#setting.nodes) {
      try {
        const { outage } = this.#modelOf(node)
        if (outage !== undefined) return `Node ${node.name} takes no requests. ${outage}`
      } catch (error) {
        return `Node ${node.name} has lost its model. ${messageOf(error)}`
      }
    }
    return undefined
  }

  async start(): Promise<void> {
    const { members } = this.parts.group
    const failures: ServeError[] = []
    const loads = members.map((member) =>
      member.start().catch((error: unknown) => {
        const { name, version } = member.servable
        failures.push(workersFailed(name, version, error))
        throw error
      }),
    )
    await Promise.all(loads).catch(() => {
      throw registrationFailed(this.name, failures)
    })
  }

  infer(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const { tracer } = this.#setting
    if (tracer === undefined) return this.#admit(request, listener)
    const traced = { name: `workflow ${this.name}`, attributes: { 'workflow.name': this.name } }
    return callTraced(tracer, traced, request, listener, (...call) => this.#admit(...call))
  }

  #admit(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const { observer } = this.#setting
    const bytes = request.body.length
    const cause =
      this.outage ?? (isAlreadyAccepted(request) ? undefined : this.#overflowCause(bytes))
    if (cause !== undefined) {
      const failure: Failure = {
        code: this.outage === undefined ? 'QUEUE_FULL' : 'UNAVAILABLE',
        message: `Workflow "${this.name}" cannot take the request.`,
        detail: cause,
        retryAfterMs: this.#lastRunMs / 2,
      }
      observer.runEnded({ kind: 'failed', failure }, noTiming)
      listener({ kind: 'failed', failure }, noTiming)
      return () => {}
    }
    // A run keeps the versions that it began with.
    const leases =
      this.#sharing.length === 0
        ? undefined
        : new Map(this.#sharing.map((node) => [node, this.#lease(node)]))
    const targetOf = (node: Node): ModelVersion =>
      leases?.get(node)?.servable ?? this.#modelOf(node)
    let setting = this.#setting
    if (leases !== undefined && request.journal !== undefined) {
      const versions = [...leases.values()].map(({ servable }) => servable.version)
      setting = { ...setting, revision: [setting.revision, ...versions].join(' ') }
    }
    const run = new Run(setting, targetOf, request, (outcome, timing) => {
      this.pending -= 1
      this.#pendingBytes -= bytes
      if (outcome.kind === 'done') this.#lastRunMs = timing.runMs
      for (const lease of leases?.values() ?? []) lease.release()
      observer.runEnded(outcome, timing)
      listener(outcome, timing)
    })
    this.pending += 1
    this.#pendingBytes += bytes
    run.start()
    return () => run.cancel()
  }

  expect(waitingJobs: () => number): Cancel {
    const cancels = [...this.ownModels.values()].map((model) => model.expect(waitingJobs))
    return () => {
      for (const cancel of cancels) cancel()
    }
  }

  flush(): void {
    for (const model of this.ownModels.values()) model.flush()
  }

  close(): Promise<void> {
    this.#closed ??= this.#close()
    return this.#closed
  }

  async #close(): Promise<void> {
    await this.parts.group.retire()
    this.#setting.observer.close()
    await this.files.release({ keepDownload: true })
  }

  #overflowCause(bytes: number): string | undefined {
    const advice = 'Try again later, send it as a job, add workers, or raise'
    if (this.pending >= this.#queueSize && this.pending >= this.#queueSize + this.capacity) {
      return `It has ${this.pending} runs under way. ${advice} job_queue_size.`
    }
    if (this.pending > 0 && this.#pendingBytes + bytes > this.#queueBytes) {
      return `Its runs under way hold ${this.#pendingBytes} bytes. ${advice} job_queue_bytes.`
    }
    return undefined
  }

  #modelOf({ name, spec: { source } }: Node): ModelVersion {
    if (source.kind === 'registered') return this.parts.shared.get(source.name, source.version)
    return this.ownModels.get(name) as ModelVersion
  }

  #lease(node: Node): Lease<ModelVersion> {
    const { name, version } = this.#modelOf(node)
    return this.parts.shared.acquire(name, version)
  }
}

/** TorchServe's message, with the causes that it hides. */
export function registrationFailed(workflow: string, failures: readonly ServeError[]): ServeError {
  const list = failures.map(({ message }) => message).join(', ')
  const detail = failures.flatMap((failure) => failure.detail ?? []).join(' ')
  const message = `Workflow ${workflow} has failed to register. Failures: [${list}]`
  return new ServeError('WORKFLOW_LOAD_FAILED', message, detail)
}
