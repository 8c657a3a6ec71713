import type { Payload } from '../core/inference.js'
import type { ChunkReceipt, WorkerEvent } from '../wire/messages.js'

/** A worker's connection to the server, whatever carries it. */
export interface ServerLink {
  send(event: Exclude<WorkerEvent, { kind: 'chunk' }>): void
  /** Resolves with whether the caller still wants more. */
  sendChunk(index: number, payload: Payload): Promise<boolean>
  /** Every call into ONNX Runtime goes through this. */
  native<Result>(call: () => Promise<Result>): Promise<Result>
}

/** Gives the link, and the function that takes the server's receipts for its chunks. */
export function linkOver(
  send: (event: WorkerEvent) => void,
  native: ServerLink['native'],
): [ServerLink, (receipt: ChunkReceipt) => void] {
  const awaited = new Map<number, (wantsMore: boolean) => void>()
  const sendChunk: ServerLink['sendChunk'] = (index, payload) =>
    new Promise((resolve) => {
      awaited.set(index, resolve)
      send({ kind: 'chunk', index, payload })
    })
  const receive = ({ index, wantsMore }: ChunkReceipt): void => {
    awaited.get(index)?.(wantsMore)
    awaited.delete(index)
  }
  return [{ send, sendChunk, native }, receive]
}
