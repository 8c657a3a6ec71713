// The same samples and responses, in the Open Inference Protocol.

import type { Fixture, Sample } from '../fixtures.js'
import type { Payload } from '../server-adapter.js'

/** Inputs go as binary tensors, as Triton's own clients send them. */
export function encode({ body }: Sample, { kind, row: { x } }: Fixture): Payload {
  const data = x ? Buffer.from(Float32Array.from(x.values).buffer) : withLength(body)
  const input = {
    name: 'x',
    datatype: kind === 'tensor' ? 'FP32' : 'BYTES',
    shape: [1, ...(x?.dims ?? [1])],
    parameters: { binary_data_size: data.length },
  }
  const header = Buffer.from(JSON.stringify({ inputs: [input] }))
  return {
    headers: { 'inference-header-content-length': String(header.length) },
    body: Buffer.concat([header, data]),
  }
}

export function decode(response: unknown, { kind }: Fixture): unknown {
  const data = (response as { outputs: { data: unknown[] }[] }).outputs[0]?.data
  if (kind === 'image') return JSON.parse(String(data?.[0]))
  return kind === 'tensor' ? { outputs: { y: [data] } } : data
}

function withLength(bytes: Buffer): Buffer {
  const length = Buffer.alloc(4)
  length.writeUInt32LE(bytes.length)
  return Buffer.concat([length, bytes])
}
