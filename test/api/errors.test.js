import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { Client, credentials } from '@grpc/grpc-js'
import t from 'tap'
import { grpcErrors } from '../../dist/src/api/grpc/errors.js'
import { httpErrors } from '../../dist/src/api/http/errors.js'
import { call, serve } from '../support/cli.js'
import { modelFolder, projectRoot } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { grpcClient, requestFor } from '../support/grpc-client.js'

t.test('the reference has exactly the error codes, each with its statuses and a fix', async (t) => {
  const page = readFileSync(join(projectRoot, 'docs/errors.md'), 'utf8')
  const rows = [...page.matchAll(/^\| `(\w+)` \| (\d+) \| (\w+) \| \S.* \|$/gm)]
  t.strictSame(
    rows.map(([, code, http, grpc]) => [code, Number(http), grpc]),
    Object.entries(httpErrors).map(([code, [status]]) => [code, status, grpcErrors[code]]),
  )
})

t.test('an error carries its code on every protocol, and a success carries none', async (t) => {
  const handler = `export default {
    handle: (requests) => requests.map(({ body }) => (body.fails ? new Error('no') : 'yes')),
  }`
  const server = await serve(t, ['m'], { files: modelFolder('m', { handler }) })
  const grpc = grpcClient(t, server)
  const overHttp = async (url, body = {}) => {
    const { status, headers } = await call(url, { method: 'POST', body })
    return [status, headers.get('x-error-code')]
  }
  const overGrpc = async (ended) => {
    const { code, trailers } = await ended
    return [code, trailers['x-error-code']]
  }
  const { inference, management } = server

  t.strictSame(await overHttp(`${inference}/predictions/m`), [200, null])
  t.strictSame(await overHttp(`${inference}/predictions/m`, { fails: true }), [
    503,
    'HANDLER_FAILED',
  ])
  t.strictSame(await overHttp(`${inference}/ping/x`), [404, 'ROUTE_NOT_FOUND'])
  t.strictSame(await overHttp(`${management}/models?url=m`), [405, 'MODEL_API_DISABLED'])
  const paths = ['predictions/x', 'v2/models/x/infer', 'v1/embeddings', 'invocations?model_name=x']
  for (const path of paths)
    t.strictSame(
      await overHttp(`${inference}/${path}`, { model: 'x' }),
      [404, 'MODEL_NOT_FOUND'],
      path,
    )

  t.strictSame(await overGrpc(grpc.Predictions(requestFor('m', '{}'))), ['OK', undefined])
  t.strictSame(await overGrpc(grpc.Predictions(requestFor('x', '{}'))), [
    'INTERNAL',
    'MODEL_NOT_FOUND',
  ])
  t.strictSame(await overGrpc(grpc.RegisterModel({ url: 'm' })), [
    'PERMISSION_DENIED',
    'MODEL_API_DISABLED',
  ])
})

t.test('what a server does not offer is rejected with the way to get it', async (t) => {
  const server = await serve(t, ['a.onnx'], { files: { 'a.onnx': affine() } })
  const { body } = await call(`${server.inference}/explanations/a`, { method: 'POST', body: [[1]] })
  t.hasStrict(body, {
    code: 501,
    message: 'The built-in handlers for ONNX give no explanations. Use a handler of your own.',
  })

  const client = new Client(server.grpcInference, credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
  })
  t.teardown(() => client.close())
  const path = '/inference.GRPCInferenceService/RepositoryModelLoad'
  const asIs = (bytes) => bytes
  const { details } = await new Promise((done) =>
    client.makeUnaryRequest(path, asIs, asIs, Buffer.alloc(0), done),
  )
  t.match(details, /^Model API disabled\. .* --enable-model-api\.$/)
})
