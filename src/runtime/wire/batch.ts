import { bytesOf, type InferenceRequest } from '../../base/core/inference.js'
import type { NodeCall } from '../../base/core/run.js'

/**
 * A batch for one message. All bodies and values share one buffer, which is transferred. Posting
 * each body would copy the whole socket buffer that it is a view of.
 */
export interface PackedBatch {
  readonly requests: readonly PackedRequest[]
  readonly bodies: ArrayBuffer
}

/** A request as a worker sees it. */
export interface ArrivedRequest
  extends Pick<
    InferenceRequest,
    'id' | 'headers' | 'body' | 'fields' | 'inputs' | 'intent' | 'protocol'
  > {
  readonly node: Pick<NodeCall, 'parents' | 'values' | 'wantsValue'> | undefined
}

type PackedRequest = readonly [
  id: string,
  bodyLength: number,
  headers: InferenceRequest['headers'],
  fields: InferenceRequest['fields'],
  node: PackedNodeCall | undefined,
  inputs: Lengths | undefined,
  intent: InferenceRequest['intent'],
  protocol: InferenceRequest['protocol'],
]

type PackedNodeCall = readonly [parents: readonly string[], wantsValue: boolean, values: Lengths]

type Lengths = readonly (readonly [name: string, length: number])[]

export function packBatch(requests: readonly InferenceRequest[]): PackedBatch {
  const bodies = new Uint8Array(requests.reduce((sum, request) => sum + bytesOf(request), 0))
  let offset = 0
  const put = (bytes: Uint8Array): number => {
    bodies.set(bytes, offset)
    offset += bytes.length
    return bytes.length
  }
  const putAll = (named: NodeCall['values']): Lengths => named.map(([name, it]) => [name, put(it)])
  const packed = requests.map(
    ({ id, body, headers, fields, node, inputs, intent, protocol }): PackedRequest => [
      id,
      put(body),
      headers,
      fields,
      node && [node.parents, node.wantsValue, putAll(node.values)],
      inputs && putAll(Object.entries(inputs)),
      intent,
      protocol,
    ],
  )
  return { requests: packed, bodies: bodies.buffer }
}

export function unpackBatch({ requests, bodies }: PackedBatch): ArrivedRequest[] {
  let offset = 0
  const take = (length: number): Buffer => {
    offset += length
    return Buffer.from(bodies, offset - length, length)
  }
  const takeAll = (named: Lengths) => named.map(([name, length]) => [name, take(length)] as const)
  return requests.map(([id, bodyLength, headers, fields, node, inputs, intent, protocol]) => ({
    id,
    body: take(bodyLength),
    headers,
    fields,
    node: node && { parents: node[0], wantsValue: node[1], values: takeAll(node[2]) },
    inputs: inputs && Object.fromEntries(takeAll(inputs)),
    intent,
    protocol,
  }))
}
