import { fileURLToPath } from 'node:url'
import grpc from '@grpc/grpc-js'
import { loadSync } from '@grpc/proto-loader'

const definitions = loadSync(fileURLToPath(new URL('grpc-client.proto', import.meta.url)), {
  keepCase: true,
})

export const services = {
  inference: 'org.pytorch.serve.grpc.inference.InferenceAPIsService',
  management: 'org.pytorch.serve.grpc.management.ManagementAPIsService',
}

export const methodsOf = (api) => Object.keys(definitions[api])

export const requestFor = (model, data, more) => ({
  model_name: model,
  input: { data: Buffer.from(data) },
  ...more,
})

/**
 * A client with connections of its own, and a function for each method. That takes a request, or for
 * StreamPredictions2 a list of them or nothing, and gives a promise that also has the open `stream`.
 * It resolves with the `code` by name, `details`, `trailers`, the `messages` and their `texts`.
 */
export function grpcClient(t, { grpcInference, grpcManagement }, { ca } = {}) {
  const credentials = ca ? grpc.credentials.createSsl(ca) : grpc.credentials.createInsecure()
  const options = {
    'grpc.use_local_subchannel_pool': 1,
    'grpc.enable_http_proxy': 0,
    'grpc.ssl_target_name_override': 'localhost',
  }
  const all = {}
  for (const [api, target] of Object.entries({
    inference: grpcInference,
    management: grpcManagement,
  })) {
    const client = new grpc.Client(target, credentials, options)
    t.teardown(() => client.close())
    for (const [name, method] of Object.entries(definitions[api])) {
      all[name] = (request, init) =>
        begin(client, { ...method, path: `/${services[api]}/${name}` }, request, init)
    }
  }
  return all
}

function begin(client, method, request, { metadata = {}, deadline } = {}) {
  const { path, requestSerialize, responseDeserialize, requestStream } = method
  const stream = client.makeBidiStreamRequest(
    path,
    requestSerialize,
    responseDeserialize,
    grpc.Metadata.fromHttp2Headers(metadata),
    { deadline },
  )
  if (!requestStream || request !== undefined) {
    for (const each of [request ?? {}].flat()) stream.write(each)
    stream.end()
  }
  const messages = []
  stream.on('data', (message) => messages.push(message)).on('error', () => {})
  const [status, end] = ['status', 'end'].map(
    (name) => new Promise((done) => stream.on(name, done)),
  )
  const ended = Promise.all([status, end]).then(([{ code, details, metadata: trailers }]) => ({
    code: grpc.status[code],
    details,
    trailers: trailers.getMap(),
    messages,
    texts: messages.map((it) => String(it.prediction ?? it.msg ?? it.health ?? '')),
  }))
  return Object.assign(ended, { stream })
}
