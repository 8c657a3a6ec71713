import { randomUUID } from 'node:crypto'
import type { Cancel } from '../../base/core/clock.js'
import { sum } from '../../base/core/collections.js'
import type { Failure, WorkerLoss } from '../../base/core/errors.js'
import {
  type InferenceRequest,
  noTiming,
  type Outcome,
  type OutcomeListener,
} from '../../base/core/inference.js'
import type { SequenceSettings } from '../../base/core/model-settings.js'
import { generatedSequenceId, type SequenceHeaders } from '../../base/core/python.js'
import type { BatchRunner } from '../../base/core/worker.js'
import { Batcher } from './batcher.js'
import type { Attachment, Scheduler, SchedulerLimits, SchedulerOptions } from './scheduler.js'
import { Sequence, unobserved } from './sequence.js'
import type { SequenceHistory, SequenceRecord } from './sequence-history.js'

export interface SequenceOptions {
  readonly model: string
  readonly version: string
  readonly settings: SequenceSettings
  readonly headers: SequenceHeaders
  readonly history: SequenceHistory
}

/** One worker, with a queue of its own. */
interface WorkerQueue {
  readonly batcher: Batcher
  readonly sequences: Set<Sequence>
  isLeaving: boolean
}

/** Keeps each sequence on one worker and in order. A batch holds one request each of several. */
export class SequenceScheduler implements Scheduler {
  readonly #headers: SequenceHeaders
  readonly #sequences = new Map<string, Sequence>()
  readonly #withoutWorker = new Set<Sequence>()
  readonly #queues = new Set<WorkerQueue>()
  rejectionCause: string | undefined

  constructor(
    private options: SchedulerOptions,
    private readonly own: SequenceOptions,
  ) {
    const { id, start, end } = own.headers
    this.#headers = { id: id.toLowerCase(), start: start.toLowerCase(), end: end.toLowerCase() }
  }

  get queued(): number {
    return sum([...this.#sequences.values(), ...this.#batchers].map(({ queued }) => queued))
  }

  get running(): number {
    return sum(this.#batchers.map(({ running }) => running))
  }

  get batchSize(): number {
    return this.options.limits.batchSize
  }

  submit(given: InferenceRequest, listener: OutcomeListener): Cancel {
    const { observer, rejection } = this.options
    const request = this.#withId(given)
    const id = String(request.headers[this.#headers.id])
    const respond: OutcomeListener = (outcome, timing) => {
      if (outcome.kind !== 'chunk') observer.requestEnded(request, outcome, timing)
      if (outcome.kind !== 'chunk' && given.intent === 'describe') this.#end(id)
      for (const ended of this.#endedBy(outcome)) this.#end(ended)
      listener(outcome, timing)
    }
    observer.requestArrived(request)
    const known = this.#sequences.get(id)
    const lossCause = known ? known.lossCause : this.#lossCause(id, request)
    if (lossCause !== undefined) {
      respond({ kind: 'failed', failure: this.#stateLost(lossCause) }, noTiming)
      return () => {}
    }
    const isFull =
      known === undefined &&
      given.intent !== 'describe' &&
      this.#sequences.size >= this.#maxSequences
    const tooMany = `It has ${this.#sequences.size} open sequences. Try again later, or raise maxNumSequence.`
    const overflow = isFull ? tooMany : known?.overflowCause
    const cause = this.rejectionCause ?? overflow ?? known?.rejectionCause
    if (cause === undefined) return (known ?? this.#open(id)).submit(request, respond)
    const code = cause === overflow ? 'QUEUE_FULL' : 'UNAVAILABLE'
    respond({ kind: 'failed', failure: { ...rejection(request, cause), code } }, noTiming)
    return () => {}
  }

  attach(runner: BatchRunner, onLost: (loss: WorkerLoss) => void): Attachment {
    const { observer, limits } = this.options
    const batcher = new Batcher({
      ...this.options,
      observer: { ...unobserved, batchEnded: (...batch) => observer.batchEnded(...batch) },
      limits: workerQueueLimits(limits),
    })
    const queue: WorkerQueue = { batcher, sequences: new Set(), isLeaving: false }
    const attachment = batcher.attach(runner, (loss) => {
      const cause = "Its sequence's worker is lost."
      batcher.setRejection(cause)
      for (const sequence of queue.sequences) sequence.abort(cause)
      batcher.failQueued(cause)
      onLost(loss)
    })
    this.#queues.add(queue)
    this.#assignWorkers()
    return {
      get busy() {
        return attachment.busy
      },
      detach: async () => {
        queue.isLeaving = true
        const sequences = [...queue.sequences]
        for (const sequence of sequences) sequence.close("Its sequence's worker was stopped.")
        await Promise.all(sequences.map(({ ended }) => ended.promise))
        await attachment.detach()
        this.#queues.delete(queue)
      },
    }
  }

  setLimits(limits: SchedulerLimits): void {
    this.options = { ...this.options, limits }
    for (const batcher of this.#batchers) batcher.setLimits(workerQueueLimits(limits))
  }

  setRejection(cause: string | undefined): void {
    this.rejectionCause = cause
  }

  failQueued(cause: string): void {
    for (const sequence of this.#sequences.values()) sequence.abort(cause)
    for (const batcher of this.#batchers) batcher.failQueued(cause)
  }

  async emptied(): Promise<void> {
    await Promise.all([...this.#sequences.values()].map((sequence) => sequence.emptied()))
    await Promise.all(this.#batchers.map((batcher) => batcher.emptied()))
  }

  get #batchers(): Batcher[] {
    return [...this.#queues].map(({ batcher }) => batcher)
  }

  get #maxSequences(): number {
    return Math.max(this.own.settings.maxSequences, this.batchSize * this.#queues.size)
  }

  #withId(request: InferenceRequest): InferenceRequest {
    const { id, start } = this.#headers
    if (request.headers[id]) return request
    return {
      ...request,
      headers: { ...request.headers, [id]: `ts-seq-${randomUUID()}`, [start]: 'true' },
    }
  }

  /** Why a request for a sequence that is not open here cannot open it. */
  #lossCause(id: string, { headers, version }: InferenceRequest): string | undefined {
    if (String(headers[this.#headers.start]).toLowerCase() === 'true') return undefined
    if (generatedSequenceId.test(id)) return 'Its sequence has ended, or its worker is gone.'
    const record = this.own.history.find(this.own.model, id, version && this.own.version)
    if (record === undefined) return undefined
    return (
      record.lossCause ??
      `Its sequence is on version ${record.version}, which no longer gets its requests.`
    )
  }

  #stateLost(cause: string): Failure {
    return {
      code: 'CONFLICT',
      message: 'The state of this sequence is lost.',
      detail: `${cause} Start again with a new id, or with the header ${this.#headers.start}: true.`,
    }
  }

  #open(id: string): Sequence {
    const record: SequenceRecord = { version: this.own.version, lossCause: undefined }
    const sequence: Sequence = new Sequence(this.options, this.own.settings, {
      onFirstRun: () => {
        if (!generatedSequenceId.test(id)) this.own.history.add(this.own.model, id, record)
      },
      onEnd: () => {
        record.lossCause = sequence.lossCause
        this.#sequences.delete(id)
        this.#withoutWorker.delete(sequence)
        for (const { sequences } of this.#queues) sequences.delete(sequence)
      },
    })
    this.#sequences.set(id, sequence)
    this.#withoutWorker.add(sequence)
    this.#assignWorkers()
    return sequence
  }

  #assignWorkers(): void {
    const staying = [...this.#queues].filter(({ isLeaving }) => !isLeaving)
    for (const sequence of this.#withoutWorker) {
      const [queue] = staying.sort((one, other) => one.sequences.size - other.sequences.size)
      if (queue === undefined) return
      this.#withoutWorker.delete(sequence)
      queue.sequences.add(sequence)
      sequence.runOn(queue.batcher)
    }
  }

  /** The ids that a Python handler has named in its response's header. */
  #endedBy(outcome: Outcome): string[] {
    const headers = Object.entries(
      outcome.kind === 'done' ? (outcome.payload.head?.headers ?? {}) : {},
    )
    return headers.find(([name]) => name.toLowerCase() === this.#headers.end)?.[1].split(';') ?? []
  }

  #end(id: string): void {
    this.#sequences.get(id)?.finish()
    this.own.history.remove(this.own.model, id, this.own.version)
  }
}

/** Each sequence has bounded and timed its own requests already. */
function workerQueueLimits(limits: SchedulerLimits): SchedulerLimits {
  const unlimited = Number.POSITIVE_INFINITY
  return { ...limits, queueSize: unlimited, queueBytes: unlimited, clientTimeoutMs: 0 }
}
