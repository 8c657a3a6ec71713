// The management API, on a server that starts with no models.
import { asOperations } from '../views.js'

const handler = 'entries:identity'
const manifest = (content) => ({ runtime: 'python', ...content })

async function registering({ management, inference, downloads, folder }) {
  const register = (name, query) => management(name, `POST /models?${query}`)
  await management('list no models', 'GET /models')
  await inference('ping with no models', 'GET /ping')

  await register('register with no workers', 'url=first.mar')
  await management('describe with no workers', 'GET /models/cat')
  await inference('predict with no workers', 'POST /predictions/cat')
  await inference('predict a version with no workers', 'POST /predictions/cat/1.0')
  await management('customized, with no workers', 'GET /models/cat?customized=true')
  await management('KServe readiness with no workers', 'GET /v1/models/cat')
  await register('register twice', 'url=first.mar')
  await register('register with a worker', 'url=second.mar&initial_workers=1')
  await register(
    'register with every setting',
    'url=first.mar&model_name=tuned&batch_size=4&max_batch_delay=25&response_timeout=30&startup_timeout=40&runtime=python3',
  )
  await management('describe every setting', 'GET /models/tuned')
  await management('register by JSON', 'POST /models', {
    json: { url: 'first.mar', model_name: 'posted', batch_size: '2', max_batch_delay: 5 },
  })
  await management('register by JSON with no delay', 'POST /models', {
    json: { url: 'first.mar', model_name: 'undelayed' },
  })
  await management('describe one with no delay', 'GET /models/undelayed')
  await register('register a tgz', 'url=packed.tar.gz')
  await register('register a stored zip', 'url=stored.mar')
  await register('register a folder', 'url=unpacked')
  await register('register a download', `url=${downloads}/allowed/fetched.mar`)
  await register('register a file URL', `url=file://${folder}/remote/copied.mar`)
  await register(
    'register a download twice',
    `url=${downloads}/allowed/fetched.mar&model_name=again`,
  )

  await register('no url', 'model_name=x')
  await register('an empty url', 'url=')
  await register('an absent file', 'url=absent.mar')
  await register('a relative path', 'url=../models/first.mar')
  await register('a URL that is not allowed', `url=${downloads}/other/fetched.mar`)
  await register('a download that fails', `url=${downloads}/allowed/absent.mar`)
  await register('a bad runtime', 'url=first.mar&model_name=x&runtime=cobol')
  await register('a file that is no zip', 'url=broken.mar')
  for (const name of ['unparsable', 'modelless', 'nameless']) {
    await register(`a manifest that is ${name}`, `url=${name}`)
  }
  await management('bad JSON', 'POST /models', { type: 'application/json', body: '{"url": ' })
}

async function listing({ management }) {
  for (const query of [
    ...['', '?limit=2', '?limit=2&next_page_token=2', '?limit=3&next_page_token=6'],
    ...['?next_page_token=50', '?limit=1&limit=2', '?limit=0', '?limit=-1&next_page_token=8'],
    ...['?limit=many&next_page_token=8', '/?limit=1&unknown=1'],
  ]) {
    await management(`list ${query}`.trim(), `GET /models${query}`)
  }
}

async function versions({ management, inference }) {
  await management('describe a version', 'GET /models/cat/2.0')
  await management('describe all versions', 'GET /models/cat/all', {
    view: ({ json, ...answer }) => ({ ...answer, json: json.map((each) => each.modelUrl).sort() }),
  })
  await management('describe an unknown model', 'GET /models/absent')
  await management('describe an unknown version', 'GET /models/cat/9.9')
  await inference('predict the second version', 'POST /predictions/cat/2.0')
  await management('set the default', 'PUT /models/cat/2.0/set-default')
  await inference('predict the new default', 'POST /predictions/cat')
  await management('set an unknown default', 'PUT /models/cat/9.9/set-default')
  await management('set the default of an unknown model', 'PUT /models/absent/1.0/set-default')
}

async function scaling({ management, inference, workersReady }) {
  const scale = (name, rest) => management(name, `PUT /models/${rest}`)
  await scale('scale and wait', 'cat?min_worker=2&synchronous=true')
  await management('describe two workers', 'GET /models/cat')
  await scale('scale a version down', 'cat/2.0?min_worker=1&synchronous=TRUE')
  await scale('scale with no parameters', 'cat/1.0')
  await workersReady('cat/1.0')
  await inference('predict the first version', 'POST /predictions/cat/1.0')
  await scale('scale with ignored parameters', 'cat?min_worker=1&timeout=5&number_gpu=0')
  await scale('scale to none', 'cat?model_version=1.0&min_worker=0&synchronous=true')
  await inference('predict after scaling to none', 'POST /predictions/cat/1.0')
  await scale('a maximum below the minimum', 'absent?min_worker=2&max_worker=1')
  await scale('scale an unknown model', 'absent?min_worker=1')
  await scale('scale an unknown version', 'cat/9.9?min_worker=1')
  await scale('a minimum that is no number', 'cat?min_worker=some')
  await scale('a switch that is no boolean', 'cat?synchronous=yes')
  await scale('a negative minimum', 'tuned?min_worker=-1')
  await management(null, 'POST /models?url=failing.mar')
  await scale('scale a model that cannot load', 'failing?min_worker=1&synchronous=true')
  await management(null, 'DELETE /models/failing')
}

async function customizing({ management, workersReady }) {
  const view = ({ json, ...answer }) => ({ ...answer, json: json[0]?.customizedMetadata ?? json })
  await management(
    'register without waiting',
    'POST /models?url=echo.mar&initial_workers=1&synchronous=false',
  )
  await workersReady('echo')
  await management('customized', 'GET /models/echo?customized=true')
  await management('customized, not an object', 'GET /models/cat?customized=true', { view })
}

async function unregistering({ management, inference, downloads }) {
  await management('unregister the default of two', 'DELETE /models/cat/2.0')
  await management('unregister one of two with no version', 'DELETE /models/cat')
  await management('unregister an unknown version', 'DELETE /models/cat/9.9')
  await management('unregister an unknown model', 'DELETE /models/absent')
  await management('unregister a version', 'DELETE /models/cat/1.0')
  await management('unregister the last version', 'DELETE /models/cat')
  await inference('predict after unregistering', 'POST /predictions/cat')
  await management('unregister a download', 'DELETE /models/fetched')
  await management('download it again', `POST /models?url=${downloads}/allowed/fetched.mar`)
}

async function otherRoutes({ management }) {
  for (const line of [
    ...['OPTIONS /', 'GET /api-description', 'OPTIONS /models/echo', 'OPTIONS /models/absent'],
    ...['GET /', 'GET /nowhere', 'GET /ping', 'POST /predictions/echo', 'PUT /models'],
    ...['DELETE /models', 'POST /models/echo', 'PATCH /models/echo', 'GET /token?type=inference'],
  ]) {
    await management(line, line, { view: asOperations })
  }
}

export const management = {
  models: {
    first: { name: 'cat', handler },
    second: { name: 'cat', version: '2.0', handler },
    packed: { handler, format: 'tgz' },
    stored: { handler, format: 'zip-store' },
    unpacked: { handler, format: 'no-archive' },
    echo: { handler: 'echo.py' },
    failing: { handler: 'entries:fails_to_load' },
  },
  remoteModels: { fetched: { handler }, copied: { handler } },
  files: {
    'models/broken.mar': 'not a zip',
    'models/unparsable/MAR-INF/MANIFEST.json': '{"model": ',
    'models/unparsable/handler.py': '',
    'models/modelless/MAR-INF/MANIFEST.json': manifest({}),
    'models/modelless/handler.py': '',
    'models/nameless/MAR-INF/MANIFEST.json': manifest({ model: { handler: 'handler.py' } }),
    'models/nameless/handler.py': '',
  },
  settings: { allowed_urls: 'file://.*,http://127[.]0[.]0[.]1:[0-9]+/allowed/.*' },
  async calls(server) {
    const steps = [registering, listing, versions, scaling, customizing, unregistering, otherRoutes]
    for (const step of steps) await step(server)
  },
}
