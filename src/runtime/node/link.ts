import type { Payload } from '../../base/core/inference.js'
import type { WorkerEvent } from '../wire/messages.js'

/** A worker's connection to the server, whatever carries it. */
export interface ServerLink {
  send(event: Exclude<WorkerEvent, { kind: 'chunk' }>): void
  /** Resolves with whether the client still wants more. */
  sendChunk(index: number, payload: Payload): Promise<boolean>
  /** Every call into ONNX Runtime goes through this. */
  native<Result>(call: () => Promise<Result>): Promise<Result>
}
