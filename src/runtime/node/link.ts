import type { Payload } from '../../base/core/inference.js'
import type { SessionHost } from '../onnx/runtime.js'
import type { WorkerEvent } from '../wire/messages.js'

/** A worker's connection to the server and to its host. */
export interface ServerLink extends SessionHost {
  /** The positions in the running batch of the requests that nobody waits for. */
  readonly unwanted: ReadonlySet<number>
  send(event: Exclude<WorkerEvent, { kind: 'chunk' }>): void
  /** Resolves with whether the client still wants more. */
  sendChunk(index: number, payload: Payload): Promise<boolean>
}
