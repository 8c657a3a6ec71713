import type { Failure } from './errors.js'
import type { Ending, Payload, ResponseListener, Timing } from './inference.js'
import { chunkOverheadBytes, type Reservation } from './request-memory.js'

/** For a client that cannot stream: it hears only the end, with any chunks joined into the answer. */
export function inOnePiece(
  listener: (ending: Ending, timing: Timing, version?: string) => void,
  reservation?: Reservation,
): ResponseListener {
  const chunks: Payload[] = []
  let heldBytes = 0
  let failure: Failure | undefined
  return (outcome, timing, version) => {
    if (outcome.kind === 'chunk') {
      const bytes = outcome.payload.data.length + chunkOverheadBytes
      failure ??= reservation?.reserveBacklog('result', bytes)
      if (failure !== undefined) return
      chunks.push(outcome.payload)
      heldBytes += bytes
      return
    }
    reservation?.release('result', heldBytes)
    const all = chunks.splice(0)
    if (outcome.kind === 'failed') listener(outcome, timing, version)
    else if (failure !== undefined) listener({ kind: 'failed', failure }, timing, version)
    else listener({ kind: 'done', payload: joinChunks(all, outcome.payload) }, timing, version)
  }
}

/** The payload is of the first chunk's type. */
function joinChunks(chunks: readonly Payload[], last: Payload): Payload {
  const [first] = chunks
  if (first === undefined) return last
  const { head } = first
  const parts = [...chunks, last].map(({ data }) => data)
  const isText = parts.every((part) => typeof part === 'string')
  const data = isText ? parts.join('') : Buffer.concat(parts.map((part) => Buffer.from(part)))
  // Several JSON texts in a row are no longer JSON.
  const isJson =
    first.contentType === 'application/json' && parts.filter((it) => it.length > 0).length > 1
  return { contentType: isJson ? 'text/plain; charset=utf-8' : first.contentType, data, head }
}
