import type { InferenceRequest } from '../core/inference.js'

/**
 * A batch for one message. All bodies share one buffer, which is transferred. Posting each body
 * would copy the whole socket buffer that it is a view of.
 */
export interface PackedBatch {
  readonly requests: readonly PackedRequest[]
  readonly bodies: ArrayBuffer
}

type PackedRequest = readonly [
  id: string,
  bodyLength: number,
  headers: InferenceRequest['headers'],
  fields: InferenceRequest['fields'],
]

export function packBatch(requests: readonly InferenceRequest[]): PackedBatch {
  const bodies = new Uint8Array(requests.reduce((sum, { body }) => sum + body.length, 0))
  let offset = 0
  const packed = requests.map(({ id, body, headers, fields }): PackedRequest => {
    bodies.set(body, offset)
    offset += body.length
    return [id, body.length, headers, fields]
  })
  return { requests: packed, bodies: bodies.buffer }
}

export function unpackBatch({ requests, bodies }: PackedBatch): InferenceRequest[] {
  let offset = 0
  return requests.map(([id, bodyLength, headers, fields]) => {
    const body = Buffer.from(bodies, offset, bodyLength)
    offset += bodyLength
    return { id, body, headers, fields }
  })
}
