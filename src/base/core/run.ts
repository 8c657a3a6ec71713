// What a workflow's run shares with the queues, the workers and the job store.
import type { Payload } from './inference.js'

/** What a workflow adds to a request when it calls one of its nodes. */
export interface NodeCall {
  /** Empty for the start node. Otherwise the body is a value, or is empty for a join. */
  readonly parents: readonly string[]
  /** Further values, by the name of the parent that returned them. */
  readonly values: readonly (readonly [parent: string, value: Uint8Array])[]
  /** The result goes on to other nodes, so it is wanted as a value and not as an HTTP body. */
  readonly wantsValue: boolean
  /** The worker is not given up any sooner than this. */
  readonly timeoutMs: number
  /** A later response would probably be of no use to the run. It orders the queue, and ends nothing. */
  readonly wantedBy: number
  /** Called when the request leaves the queue for a worker. */
  onStart(): void
  /** Called when the model has run a part of a long list: this one, or one that it waits behind. */
  onProgress(): void
}

export interface NodeReport {
  readonly name: string
  readonly state: 'pending' | 'running' | 'succeeded' | 'failed' | 'skipped' | 'cancelled'
  /** For a node that maps over a list, the most that any item took. */
  readonly attempts: number
  /** From the first attempt's start to the last one's end. */
  readonly ms: number
}

export interface Checkpoint {
  /** Of the workflow that made it. Another one's nodes may mean other things. */
  readonly revision: string
  readonly report: NodeReport
  readonly result: Payload
}

/** Where the run of a job keeps its progress. Plain requests have none. */
export interface RunJournal {
  /** What earlier runs of this job finished. */
  readonly checkpoints: readonly Checkpoint[]
  progress(nodes: readonly NodeReport[]): void
  /** Resolves once it is on disk. Never rejects. */
  save(checkpoint: Checkpoint): Promise<void>
  /** Calls back if the server stops. The run should then finish what workers have, and start no more. */
  onPark(listener: () => void): void
}
