import { bytesOf, type InferenceRequest } from '../core/inference.js'
import type { NodeCall } from '../core/run.js'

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
  inputLengths: readonly (readonly [name: string, length: number])[] | undefined,
  intent: InferenceRequest['intent'],
  protocol: InferenceRequest['protocol'],
]

type PackedNodeCall = readonly [
  parents: readonly string[],
  wantsValue: boolean,
  ...valueLengths: (readonly [parent: string, length: number])[],
]

export function packBatch(requests: readonly InferenceRequest[]): PackedBatch {
  const bodies = new Uint8Array(requests.reduce((sum, request) => sum + bytesOf(request), 0))
  let offset = 0
  const put = (bytes: Uint8Array): number => {
    bodies.set(bytes, offset)
    offset += bytes.length
    return bytes.length
  }
  const packNode = ({ parents, wantsValue, values }: NodeCall): PackedNodeCall => [
    parents,
    wantsValue,
    ...values.map(([parent, value]) => [parent, put(value)] as const),
  ]
  const packed = requests.map(
    ({ id, body, headers, fields, node, inputs, intent, protocol }): PackedRequest => [
      id,
      put(body),
      headers,
      fields,
      node && packNode(node),
      inputs && Object.entries(inputs).map(([name, bytes]) => [name, put(bytes)]),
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
  const unpackNode = ([
    parents,
    wantsValue,
    ...lengths
  ]: PackedNodeCall): ArrivedRequest['node'] => ({
    parents,
    wantsValue,
    values: lengths.map(([parent, length]) => [parent, take(length)]),
  })
  return requests.map(
    ([id, bodyLength, headers, fields, node, inputLengths, intent, protocol]) => ({
      id,
      body: take(bodyLength),
      headers,
      fields,
      node: node && unpackNode(node),
      inputs:
        inputLengths &&
        Object.fromEntries(inputLengths.map(([name, length]) => [name, take(length)])),
      intent,
      protocol,
    }),
  )
}
