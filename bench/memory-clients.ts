// Clients that make a server hold memory, and the models that they call. The tests use them too.
import { once } from 'node:events'
import { type ClientHttp2Stream, connect as connectHttp2 } from 'node:http2'
import { connect, type Socket } from 'node:net'

const handler = (body: string): string => `
  import { existsSync } from 'node:fs'
  import { setTimeout as delay } from 'node:timers/promises'
  const size = (request) => Number(String(request.body))
  export default { async handle(requests, { modelDir }) { ${body} } }`

const models = {
  size: handler('return requests.map(({ bytes }) => ({ size: bytes.length }))'),
  large: handler("return requests.map((it) => 'x'.repeat(size(it)))"),
  stream: handler(`return requests.map(async function* (it) {
    for (let sent = 0; sent < size(it); sent += 1e5) yield 'x'.repeat(1e5)
  })`),
  held: handler(`while (!existsSync(modelDir + '/open')) await delay(5)
    return requests.map(() => 'done')`),
}

const functions = `
  export const split = ({ body }) => Array(body.items).fill(body.size)
  export const each = ({ body }) => 'x'.repeat(body)
  export const count = ({ body }) => body.length`
const mapping = 'nodes: {each: {map: split}}\ndag: {split: [each]'

export const files: Readonly<Record<string, string>> = {
  ...Object.fromEntries(
    Object.entries(models).flatMap(([modelName, source]) => [
      [`${modelName}/handler.mjs`, source],
      [
        `${modelName}/MAR-INF/MANIFEST.json`,
        JSON.stringify({ model: { modelName, modelVersion: '1.0', handler: 'handler.mjs' } }),
      ],
    ]),
  ),
  'mapped/workflow.yaml': `${mapping}}`,
  'mapped/handler.mjs': functions,
  'counted/workflow.yaml': `${mapping}, each: [count]}`,
  'counted/handler.mjs': functions,
}

export const serveArgs = [
  ...['--model-store', '.', '--disable-token-auth', '--set', 'load_workflows=mapped,counted'],
  ...['--models', ...Object.keys(models)],
]

/** Opens connections to one server, and closes them all at the end. */
export class MemoryClients {
  readonly #open: { destroy(): unknown }[] = []

  constructor(
    private readonly url: string,
    private readonly grpcTarget: string,
  ) {}

  /** Resolves once all is written. It reads nothing, unless `statusOf` is called. */
  async post(path: string, headers: readonly string[], body: string | Buffer): Promise<Socket> {
    const socket = connect(Number(new URL(this.url).port), '127.0.0.1').on('error', () => {})
    this.#open.push(socket.pause())
    socket.write([`POST ${path} HTTP/1.1`, 'host: localhost', ...headers, '', ''].join('\r\n'))
    await new Promise((done) => socket.write(body, done))
    return socket
  }

  /** A call to TorchServe's gRPC API on a connection of its own. It reads nothing by itself. */
  call(method: string, headers: Record<string, string> = {}): ClientHttp2Stream {
    const session = connectHttp2(`http://${this.grpcTarget}`).on('error', () => {})
    this.#open.push(session)
    const path = `/org.pytorch.serve.grpc.inference.InferenceAPIsService/${method}`
    const defaults = { ':method': 'POST', ':path': path, 'content-type': 'application/grpc' }
    return session.request({ ...defaults, te: 'trailers', ...headers }).on('error', () => {})
  }

  close(): void {
    for (const connection of this.#open.splice(0)) connection.destroy()
  }
}

export async function statusOf(socket: Socket): Promise<number> {
  const [first] = await once(socket.resume(), 'data')
  return Number(String(first).slice(9, 12))
}

/** Reads the call to its end. */
export function grpcStatusOf(call: ClientHttp2Stream): Promise<number> {
  return new Promise((resolve) => {
    const look = ({ 'grpc-status': status }: Record<string, unknown>): void => {
      if (status !== undefined) resolve(Number(status))
    }
    call.on('response', look).on('trailers', look).resume()
  })
}

/** A `PredictionsRequest`, with the prefix that gRPC gives a message. */
export function grpcRequest(
  model: string,
  data: string | Buffer,
  compress?: (message: Buffer) => Buffer,
): Buffer {
  const input = Buffer.concat([field(1, 'data'), field(2, data)])
  const plain = Buffer.concat([field(1, model), field(3, input), field(4, 'sequence')])
  return framed(compress?.(plain) ?? plain, compress !== undefined)
}

export function framed(message: Buffer, isCompressed = false): Buffer {
  const prefix = Buffer.of(isCompressed ? 1 : 0, 0, 0, 0, 0)
  prefix.writeUInt32BE(message.length, 1)
  return Buffer.concat([prefix, message])
}

export function field(id: number, value: string | Buffer): Buffer {
  const head = [(id << 3) | 2]
  let length = Buffer.byteLength(value)
  for (; length > 127; length >>= 7) head.push((length & 127) | 128)
  return Buffer.concat([Buffer.of(...head, length), Buffer.from(value)])
}

/** An Open Inference request of this length. */
export function paddedRequest(bytes: number): string {
  return '{"inputs":[{"name":"x","datatype":"FP32","shape":[1],"data":[1]}]}'.padEnd(bytes)
}
