// The inference routes, and what a handler gets of each kind of request.
import { multipart } from '../http-call.js'
import { asOperations } from '../views.js'

const form = 'application/x-www-form-urlencoded'
const notUtf8 = Buffer.from([0xff, 0x00, 0x41])

async function routes({ inference }) {
  const json = { a: 1 }
  await inference('ping', 'GET /ping')
  await inference('ping by POST', 'POST /ping')
  await inference('ping with a trailing slash', 'GET /ping/')
  await inference("a caller's request id", 'GET /ping', { headers: { 'x-request-id': 'mine' } })
  await inference('the root', 'GET /')
  await inference('an unknown path', 'GET /nowhere')
  await inference('a management path', 'GET /models')
  await inference('malformed HTTP', 'POST /ping', { headers: { 'Content-Length': 'many' } })

  for (const method of ['POST', 'PUT', 'GET', 'DELETE', 'PATCH']) {
    await inference(`predict by ${method}`, `${method} /predictions/echo`, { json })
  }
  for (const path of [
    '/predictions/echo/',
    '/predictions/echo/1.0',
    '/predictions/echo/9.9',
    '/predictions/absent',
    '/predictions/absent/1.0',
    '/predictions/ECHO',
    '/predictions',
    '/predictions/echo?q=1',
    '/explanations/absent',
    '/explanations/echo/9.9',
    '/invocations',
    '/invocations?model_name=echo&q=1',
    '/invocations?model_name=absent',
    '/models/echo/invoke?q=a%20b&r=c+d',
    '/models/absent/invoke',
    '/echo/predict?q=1&q=2',
    '/echo/predict?body=query',
    '/echo/1.0/predict?flag',
    '/absent/predict',
    '/v1/models/echo:predict',
    '/v1/models/absent:predict',
    '/v2/models/echo/infer',
    '/v2/models/absent/infer',
  ]) {
    await inference(path, `POST ${path}`, { json })
  }
  await inference('/v2/health/live while the protocol is off', 'GET /v2/health/live')

  for (const path of [
    '/predictions/echo',
    '/predictions/echo/1.0/v1/chat',
    '/explanations/echo',
    '/explanations/echo/1.0',
    '/invocations',
    '/v1/models/echo:predict',
    '/v1/models/echo:explain',
    '/v2/models/echo/infer',
    '/v2/models/echo/explain',
  ]) {
    const headers = { 'x-show': 'explain,url_path' }
    await inference(`the headers that ${path} adds`, `POST ${path}`, { json, headers })
  }
}

async function descriptions({ inference }) {
  for (const line of [
    'OPTIONS /',
    'GET /api-description',
    'OPTIONS /predictions/echo',
    'OPTIONS /predictions/absent',
  ]) {
    await inference(line, line, { view: asOperations })
  }
}

async function bodies({ inference }) {
  const json = 'application/json'
  const file = (type, content) => multipart({ name: 'data', filename: 'f', type, content })
  const cases = {
    'a JSON object': { json: { z: [1, 2.5, null, true], a: 'é' } },
    'a JSON list': { json: [1, 2] },
    'a JSON string': { json: 'word' },
    'JSON null': { type: json, body: 'null' },
    'JSON numbers': { type: json, body: '[1.0, 1e3, 9007199254740993, -0.0]' },
    'JSON with NaN': { type: json, body: '[NaN, Infinity]' },
    'JSON with a charset': { type: `${json}; charset=utf-8`, body: '{"a": 1}' },
    'a JSON type in capitals': { type: 'Application/JSON', body: '{"a": 1}' },
    'a type that ends in +json': { type: 'application/ld+json', body: '{"a": 1}' },
    'bad JSON': { type: json, body: '{"a": ' },
    'empty JSON': { type: json, body: '' },
    'JSON with no type': { body: '{"a": 1}' },
    text: { type: 'text/plain', body: 'héllo' },
    CSV: { type: 'text/csv; charset=utf-8', body: '1,2\n3,4\n' },
    'text that is not UTF-8': { type: 'text/plain', body: notUtf8 },
    bytes: { type: 'application/octet-stream', body: notUtf8 },
    'an image type': { type: 'image/png', body: notUtf8 },
    'no body': {},
    'a form': { type: form, body: 'data=a+b%26c&other=%C3%A9' },
    'a form with a repeated name': { type: form, body: 'data=1&data=2' },
    'a form with an empty value': { type: form, body: 'data=&other=1' },
    'an empty form': { type: form, body: '' },
    'JSON sent as a form': { type: form, body: '{"a": 1}' },
    'multipart fields': multipart({ name: 'data', content: 'é' }, { name: 'n', content: '2' }),
    'a multipart field with a type': multipart({ name: 'data', type: json, content: '[1]' }),
    'a repeated part': multipart({ name: 'data', content: '1' }, { name: 'data', content: '2' }),
    'a file of bytes': file('image/jpeg', notUtf8),
    'a file of JSON': file(json, '{"a": 1}'),
    'a file of bad JSON': file(json, '{'),
    'a file of text': file('text/plain', 'words'),
    'a file with no type': file(undefined, 'words'),
    'multipart with no boundary': { type: 'multipart/form-data', body: 'words' },
  }
  for (const [name, options] of Object.entries(cases)) {
    await inference(name, 'POST /predictions/echo', options)
  }
  await inference('a form and a query', 'POST /invocations?q=1&data=query', cases['a form'])

  const withHeaders = (name, headers, options) =>
    inference(name, 'POST /predictions/echo', { ...options, headers })
  const all = { 'x-show': 'headers', 'X-Mixed-Case': 'Value' }
  await withHeaders('every header, with JSON', all, { json: [] })
  await withHeaders('every header, with a file', all, cases['a file of text'])
  await withHeaders("a form field's type", { 'x-show': 'data' }, cases['a form'])
  await withHeaders('a header in another case', { 'X-Mixed': '1', 'x-show': 'X-Mixed,x-mixed' })
  await withHeaders("a caller's explain header", { explain: 'True', 'x-show': 'explain' })
  await withHeaders("a caller's describe header", { describe: 'True' })
}

export const requests = {
  models: { echo: { handler: 'echo.py' } },
  settings: { load_models: 'echo.mar', default_workers_per_model: 1 },
  async calls(server) {
    await server.workersReady('echo')
    await routes(server)
    await descriptions(server)
    await bodies(server)
  },
}
