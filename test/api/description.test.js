import t from 'tap'
import { call, serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { affine } from '../support/graphs.js'

const files = { 'a.onnx': affine(), 'b.onnx': affine() }
const args = [...openApi, '--models', 'a.onnx', '--set', 'log_level=debug']
const server = await serve(t, args, { files })
const ask = (line, api, init) =>
  call(server[api] + line.split(' ')[1], { method: line.split(' ')[0], ...init })

function operationsOf({ paths }) {
  return Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, it]) => ({
      ...it,
      line: `${method.toUpperCase()} ${path}`,
    })),
  )
}

/** The places where a value departs from a schema. */
function errorsOf(value, { type, enum: choices, items, properties = {}, required = [] }, at = '') {
  const kinds = { integer: Number.isInteger, array: Array.isArray }
  const isOfType = kinds[type]?.(value) ?? typeof value === type
  if (!isOfType || choices?.includes(value) === false) return [at]
  if (type === 'array') return value.flatMap((item) => errorsOf(item, items, `${at}[]`))
  return Object.entries(properties)
    .filter(([name]) => name in value || required.includes(name))
    .flatMap(([name, schema]) => errorsOf(value[name], schema, `${at}.${name}`))
}

t.test("each port has one document, with TorchServe's operations", async (t) => {
  const versioned = ['describeModel', 'setAutoScale', 'unregisterModel']
  const own = ['apiDescription', 'api-description']
  const ids = {
    inference: [...own, 'ping', ...Array(3).fill('predictions'), 'version_predictions'],
    management: [
      ...[...own, 'listModels', 'registerModel', ...versioned],
      ...[...versioned.map((id) => `version_${id}`), 'setDefault'],
    ],
    metrics: [],
  }
  for (const [api, expected] of Object.entries(ids)) {
    const { body } = await ask('OPTIONS /', api)
    t.hasStrict(body, { openapi: '3.0.1', info: { title: 'TorchServe APIs', version: '0.12.0' } })
    t.strictSame(
      operationsOf(body).map(({ operationId }) => operationId),
      [...expected, 'metrics'],
    )
    t.strictSame((await ask('POST /api-description', api)).body, body)
  }
})

t.test('every operation works as it is described', async (t) => {
  const values = { model_name: 'b', model_version: '1.0' }
  const query = {
    url: 'b.onnx',
    runtime: 'PYTHON',
    handler: 'tensor',
    synchronous: true,
    startup_timeout: 120,
    response_timeout: 120,
  }
  const tensor = { name: 'x', datatype: 'FP32', shape: [1, 4], data: [1, 2, 3, 4] }
  const documents = await Promise.all(['inference', 'management'].map((it) => ask('OPTIONS /', it)))
  const [predicting, managing] = documents.map(({ body }) => operationsOf(body))
  const isDelete = ({ line }) => line.startsWith('DELETE')
  const [register] = managing.filter(({ operationId }) => operationId === 'registerModel')
  const [remove, removeVersion] = managing.filter(isDelete)
  const others = managing.filter((it) => it !== register && !isDelete(it))

  for (const operation of [register, ...predicting, ...others, remove, register, removeVersion]) {
    const { line, operationId, parameters, requestBody, responses } = operation
    const sent = parameters
      .filter((parameter) => parameter.in === 'query')
      .map(({ name, schema }) => [name, values[name] ?? query[name] ?? schema.default ?? 1])
    const target = `${line.replace(/{(\w+)}/g, (_, name) => values[name])}?${new URLSearchParams(sent)}`
    const api = predicting.includes(operation) ? 'inference' : 'management'
    const response = await ask(target, operationId === 'metrics' ? 'metrics' : api, {
      body: requestBody && { inputs: line.endsWith('/infer') ? [tensor] : [tensor.data] },
    })
    t.equal(response.status, 200, line, { body: response.body })
    const schema = responses[200].content['application/json']?.schema
    if (schema) t.strictSame(errorsOf(response.body, schema), [], `the response to ${line}`)
  }
  t.strictSame(
    server.logs.filter(({ msg }) => /unknown parameters/.test(msg)),
    [],
  )
  const { body } = await ask('DELETE /models/b', 'management')
  t.strictSame(errorsOf(body, remove.responses[body.code].content['application/json'].schema), [])
})

t.test('every route is described, unless TorchServe leaves it out too', async (t) => {
  const leftOut =
    /^\/(explanations|invocations|wfpredict|workflows|jobs|feedback|deployments|openapi|stats|console|inference)|(traffic|invoke|\/predict|explain|\*)$|^\/v1\/models\/:model$/
  const ofOtherProtocols =
    /^\/(v2(?!\/models\/:model\/infer$)|v1\/(?!models\/)|rerank|hf-inference|embed|similarity|tokenize|health|info|execution-parameters)/
  const shapeOf = (path) => path.replace(/{\w+}|(?<=\/):\w+(\(.*\))?/g, '_').replace('::', ':')
  for (const api of ['inference', 'management']) {
    const routes = server.logs.filter(({ on, route }) => on === `${api}_address` && route)
    const served = routes
      .map(({ route }) => route)
      .filter((route) => !leftOut.test(route) && !ofOtherProtocols.test(route))
    const described = Object.keys((await ask('OPTIONS /', api)).body.paths)
    t.strictSame(new Set([...served, '/metrics'].map(shapeOf)), new Set(described.map(shapeOf)))
  }
})

t.test('OPTIONS describes a model wherever it could be called or managed', async (t) => {
  const paths = ['/predictions/a', '/explanations/a/1.0', '/invocations', '/models/a/invoke']
  for (const path of [...paths, '/a/predict', '/v1/models/a:predict', '/v2/models/a/infer']) {
    const { body } = await ask(`OPTIONS ${path}`, 'inference')
    t.equal(body.info.title, 'RESTful API for: a', path)
    t.equal(body.paths['/prediction/a'].post.operationId, 'a')
  }
  for (const path of ['/models/a', '/models/a/1.0']) {
    const { body } = await ask(`OPTIONS ${path}`, 'management')
    t.equal(body.info.title, 'RESTful Management API for: a')
    t.equal(operationsOf(body).length, 7)
  }
  t.notMatch(await server.scrape(), /ts_inference_requests_total{model_name="a".* [1-9]/)
})

t.test('odd methods and paths are answered as TorchServe answers them', async (t) => {
  const [noRoute, noMethod] = ['ResourceNotFoundException', 'MethodNotAllowedException']
  for (const [api, line, expected] of [
    ['inference', 'OPTIONS /ping', 200],
    ['inference', 'OPTIONS /predictions/none', 'ModelNotFoundException'],
    ['inference', 'OPTIONS /predictions/a/9', 'ModelVersionNotFoundException'],
    ['inference', 'OPTIONS /wfpredict/none', 'WorkflowNotFoundException'],
    ['inference', 'OPTIONS /predictions', noRoute],
    ['inference', 'OPTIONS /models/a', noRoute],
    ['inference', 'POST /', noMethod],
    ['inference', 'POST /api-description/x', noRoute],
    ['inference', 'POST /v1/models/a', noRoute],
    ['inference', 'POST /v1/models/a:foo', noRoute],
    ['inference', 'POST /v1/models/a:predictx', noRoute],
    ['inference', 'POST /v1/models/a:predict/x', noRoute],
    ['inference', 'POST /v2/models/a/foo', noRoute],
    ['management', 'OPTIONS /models', noMethod],
    ['management', 'OPTIONS /models/none', 'ModelNotFoundException'],
    ['management', 'OPTIONS /models/a/all', 'ModelVersionNotFoundException'],
    ['management', 'OPTIONS /workflows', noMethod],
    ['management', 'OPTIONS /v1/models/a', noMethod],
    ['management', 'OPTIONS /nowhere', noRoute],
    ['management', 'GET /v1/models/a:foo', 200],
    ['metrics', 'POST /metrics', 200],
    ['metrics', 'GET /', noMethod],
  ]) {
    const { status, body } = await ask(line, api)
    t.equal(status === 200 ? status : body.type, expected, `${api}: ${line}`)
  }
})
