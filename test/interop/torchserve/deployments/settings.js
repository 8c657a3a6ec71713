// Keys of `config.properties`, and which of a model's settings outranks which.
import { multipart } from '../http-call.js'
import { asMetrics } from '../views.js'

const handler = 'entries:identity'

/** Leaves the settings of a described model. */
function view({ json: [model], ...answer }) {
  const keys = ['modelVersion', 'minWorkers', 'maxWorkers', 'batchSize', 'maxBatchDelay']
  keys.push('responseTimeout', 'startupTimeout', 'loadedAtStartup')
  return { ...answer, json: Object.fromEntries(keys.map((key) => [key, model[key]])) }
}

export const settings = {
  models: {
    echo: { handler: 'echo.py' },
    acts: { handler: 'acts.py' },
    listed: { handler },
    configured: {
      handler,
      config: { minWorkers: 1, maxWorkers: 1, batchSize: 6, responseTimeout: 33 },
    },
    undelayed: { handler, config: { batchSize: 2, maxBatchDelay: 0 } },
  },
  flags: ['--disable-token-auth', '--enable-model-api', '--models', 'echo.mar', 'acts.mar'],
  settings: {
    load_models: 'listed.mar',
    decode_input_request: false,
    max_request_size: 2000,
    max_response_size: 4000,
    default_response_timeout: 77,
    job_queue_size: 9,
    cors_allowed_origin: 'https://app.example',
    cors_allowed_methods: 'GET, POST',
    cors_allowed_headers: 'X-Own',
    number_of_netty_threads: 2,
    models: {
      echo: { '1.0': { minWorkers: 1, maxWorkers: 1, maxBatchDelay: 7, responseTimeout: 55 } },
      acts: { '1.0': { minWorkers: 1, maxWorkers: 1 } },
      listed: { '1.0': { minWorkers: 2, maxWorkers: 2, batchSize: 5, responseTimeout: 55 } },
      configured: { '1.0': { batchSize: 5, maxBatchDelay: 7, responseTimeout: 55 } },
    },
  },
  async calls({ inference, management, metrics, workersReady }) {
    await workersReady('echo')
    await management('the flag outranks load_models', 'GET /models')
    await management('a model named at start', 'GET /models/echo')

    const echo = (name, options) => inference(name, 'POST /predictions/echo', options)
    await echo('undecoded JSON', { json: { a: 1 } })
    await echo('undecoded text', { type: 'text/plain', body: 'words' })
    await echo(
      'an undecoded file',
      multipart({ name: 'data', filename: 'f', type: 'application/json', content: '[1]' }),
    )
    await echo('a request at the size limit', {
      body: 'x'.repeat(2000),
      headers: { 'x-show': 'a' },
    })
    await echo('a request over the size limit', { body: 'x'.repeat(2001) })

    const origin = { Origin: 'https://app.example' }
    await inference('CORS', 'GET /ping', { headers: origin })
    await inference('CORS on an error', 'GET /nowhere', { headers: origin })
    await inference('CORS from another origin', 'GET /ping', {
      headers: { Origin: 'https://other.example' },
    })
    await inference("a handler's own CORS header", 'POST /predictions/acts', {
      body: 'header access-control-allow-origin=*',
    })

    for (const [name, query] of Object.entries({
      'the models key': 'url=listed.mar&response_timeout=44',
      'the config file': 'url=configured.mar&response_timeout=44',
      'the call': 'url=configured.mar&model_name=called&batch_size=8&max_batch_delay=9',
      'a delay of 0': 'url=undelayed.mar',
    })) {
      const { model_name, url } = Object.fromEntries(new URLSearchParams(query))
      await management(`register, for ${name}`, `POST /models?${query}`)
      await management(`settings from ${name}`, `GET /models/${model_name ?? url.split('.')[0]}`, {
        view,
      })
    }

    await metrics(
      'metrics with no metrics_mode',
      'GET /metrics?name[]=ts_inference_requests_total',
      {
        view: asMetrics,
      },
    )
    await inference('a result over the size limit', 'POST /predictions/acts', { body: 'large' })
  },
}

const saved = {
  minWorkers: 1,
  maxWorkers: 1,
  batchSize: 1,
  maxBatchDelay: 100,
  responseTimeout: 60,
}

export const snapshot = {
  models: {
    first: { name: 'cat', handler },
    second: { name: 'cat', version: '2.0', handler },
    ignored: { handler },
  },
  flags: ['--disable-token-auth'],
  settings: {
    load_models: 'ignored.mar',
    model_snapshot: {
      name: 'startup.cfg',
      modelCount: 1,
      models: {
        cat: {
          '1.0': { ...saved, marName: 'first.mar', defaultVersion: false },
          '2.0': { ...saved, marName: 'second.mar', defaultVersion: true, batchSize: 4 },
        },
      },
    },
  },
  async calls({ inference, management, grpcManagement }) {
    await inference('the restored default', 'POST /predictions/cat')
    await inference('the other restored version', 'POST /predictions/cat/1.0')
    await management('the restored models', 'GET /models')
    await management('the restored settings', 'GET /models/cat', { view })

    await management('register with the model API off', 'POST /models?url=ignored.mar')
    await management('unregister with the model API off', 'DELETE /models/cat/1.0')
    await management('scale with the model API off', 'PUT /models/cat?min_worker=1')
    await management('set a default with the model API off', 'PUT /models/cat/1.0/set-default')
    await management('a workflow with the model API off', 'POST /workflows?url=absent.war')
    await grpcManagement('RegisterModel with the model API off', 'RegisterModel', {
      url: 'ignored.mar',
    })
    await grpcManagement('UnregisterModel with the model API off', 'UnregisterModel', {
      model_name: 'cat',
    })
  },
}
