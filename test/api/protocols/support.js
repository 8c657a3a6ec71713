import { call } from '../../support/cli.js'

export const tensor = (name, datatype, shape, data) => ({ name, datatype, shape, data })

/** `server.get(PATH)` and `server.post(PATH, BODY)`, on the inference port. */
export function withCalls(server) {
  server.get = (path, init) => call(server.inference + path, init)
  server.post = (path, body, init) => server.get(path, { method: 'POST', body, ...init })
  server.infer = (model, body, init) => server.post(`/v2/models/${model}/infer`, body, init)
  return server
}

/** A request whose inputs are `[name, datatype, shape, bytes]`, as `[body, init]`. */
export function binaryRequest(inputs, more = { parameters: { binary_data_output: true } }) {
  const listed = inputs.map(([name, datatype, shape, bytes]) => ({
    name,
    datatype,
    shape,
    parameters: { binary_data_size: bytes.length },
  }))
  const json = Buffer.from(JSON.stringify({ inputs: listed, ...more }))
  const headers = { 'inference-header-content-length': String(json.length) }
  return [Buffer.concat([json, ...inputs.map((it) => it[3])]), { headers }]
}

/** The JSON of a binary response, and the bytes after it. */
export function splitBinary({ headers, bytes }) {
  const length = Number(headers.get('inference-header-content-length'))
  return { json: JSON.parse(bytes.subarray(0, length)), raw: bytes.subarray(length) }
}

export const floatBytes = (...values) => Buffer.from(Float32Array.from(values).buffer)

export function elementBytes(...elements) {
  const parts = elements.map((it) => Buffer.from(it))
  return Buffer.concat(parts.flatMap((it) => [Buffer.from(Uint32Array.of(it.length).buffer), it]))
}

export const typed = (type, accept) => ({
  headers: { 'content-type': type, ...(accept && { accept }) },
})
