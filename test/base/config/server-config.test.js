import { join } from 'node:path'
import fc from 'fast-check'
import t from 'tap'
import { parseProperties } from '../../../dist/src/base/config/properties.js'
import { loadServerConfig } from '../../../dist/src/base/config/server-config.js'
import { explain } from '../../../dist/src/base/core/errors.js'
import { tempFolder } from '../../support/files.js'

function load(t, content, { env = {}, flags = {}, models = [], isQuickStart = false } = {}) {
  const file =
    content === undefined
      ? undefined
      : join(tempFolder(t, { 'c.properties': content }), 'c.properties')
  const entries = Object.entries(flags).map(([key, value]) => ({ key, value, origin: 'flag' }))
  return loadServerConfig({ file, flags: entries, env, useVariables: true, models, isQuickStart })
}

const messages = ({ notes }) =>
  notes.map(({ level, message }) => `${level} ${message.replace(/\S*c\.prop/g, 'c.prop')}`)

const asPeopleWriteIt = `# serving
inference_address = http://0.0.0.0:9090   # behind the balancer
number_of_netty_threads=8 # tuned
default_response_timeout=10000000
load_models=
job_queue_size : "7"
enable_model_api TRUE  
-Xmx4g -XX:+ExitOnOutOfMemoryError
state_dir=/var/lib/caf\u00e9#1
models={\\
  "ranker": {\\  
    "2.1": {"marName": "ranker.mar", "defaultVersion": true, "minWorkers": 2,\\
      "batchSize": 16, "maxBatchDelay": 0, "responseTimeout": -1,}\\
  }\\
}  # per model
`

t.test('a file as people write it', async (t) => {
  const encodings = {
    plain: asPeopleWriteIt,
    'BOM and CRLF': `\ufeff${asPeopleWriteIt.replaceAll('\n', '\r\n')}`,
    'UTF-16': Buffer.from(`\ufeff${asPeopleWriteIt}`, 'utf16le'),
    'Latin-1': Buffer.from(asPeopleWriteIt, 'latin1'),
  }
  for (const [name, content] of Object.entries(encodings)) {
    const config = await load(t, content)
    t.hasStrict(
      config,
      {
        inference_address: { host: '0.0.0.0', port: 9090 },
        default_response_timeout: 10_000_000,
        load_models: undefined,
        job_queue_size: 7,
        enable_model_api: true,
        state_dir: '/var/lib/caf\u00e9#1',
      },
      name,
    )
    t.strictSame(config.models, [
      {
        name: 'ranker',
        version: '2.1',
        values: { minWorkers: 2, batchSize: 16, maxBatchDelay: 0 },
      },
    ])
    t.strictSame(messages(config), [
      'info c.properties:3: number_of_netty_threads is for the JVM, and is not needed.',
      'info c.properties:8: this line is for the JVM, and is not needed.',
    ])
  }
})

t.test("the defaults are TorchServe's, and the value is frozen", async (t) => {
  const config = await load(t, undefined)
  t.hasStrict(config, {
    inference_address: { host: '127.0.0.1', port: 8080 },
    management_address: { host: '127.0.0.1', port: 8081 },
    metrics_address: { host: '127.0.0.1', port: 8082 },
    disable_token_authorization: false,
    enable_model_api: false,
    job_queue_size: 100,
    max_request_size: 6553500,
  })
  t.throws(() => {
    config.inference_address.port = 1
  }, TypeError)
})

t.test('no key is ignored silently', async (t) => {
  const lines = [
    'workflow-store=x',
    'jobQueueSize=3',
    'colour=blue',
    'keystore_pass=hunter2',
    'metrics_mode=prometheus',
    'vmargs=-Xmx1g',
    'vmargs=-Xmx2g',
    'job_queue_size=2',
    'job_queue_size=2',
  ]
  t.strictSame(messages(await load(t, lines.join('\n'))), [
    'warn c.properties:1: workflow-store is not a known key. Did you mean workflow_store?',
    'warn c.properties:2: jobQueueSize is not a known key. Did you mean job_queue_size?',
    'warn c.properties:3: colour is not a known key.',
    'info c.properties:7: vmargs is for the JVM, and is not needed.',
    'warn c.properties:4: keystore_pass has no effect, because no address starts with https://.',
  ])
  await t.rejects(load(t, 'models={"a":{"1":{"batchsize":2}}}'), {
    message: 'c.properties:1: models.a.1.batchsize is not a known key',
    detail: 'Did you mean batchSize?',
  })
  const saved = 'model_snapshot={"models":{"a":{"1":{"marName":"a.mar","handler":{"mean":0}}}}}'
  await t.rejects(load(t, saved), { message: /1\.handler is not/, detail: /model-config\.yaml/ })
})

t.test('variables outrank flags, which outrank the file', async (t) => {
  const file = 'job_queue_size=1\nmax_request_size=1\nmax_response_size=1\n'
  const env = { TS_JOB_QUEUE_SIZE: '3', TS_TOKEN_EXPIRATION_TIME_MIN: '0.5', TS_NODE_PROJECT: 'x' }
  const flags = { job_queue_size: '2', max_request_size: '2' }
  const config = await load(t, `${file}enable_envvars_config=true`, { env, flags })
  t.hasStrict(config, {
    job_queue_size: 3,
    max_request_size: 2,
    max_response_size: 1,
    token_expiration_min: 0.5,
  })
  t.strictSame(config.notes, [])

  const notOptedIn = await load(t, file, { env: { TS_JOB_QUEUE_SIZE: '3' } })
  t.equal(notOptedIn.job_queue_size, 1)
  t.strictSame(messages(notOptedIn), [
    'warn TS_JOB_QUEUE_SIZE is not read without enable_envvars_config=true.',
  ])

  const noFile = await load(t, undefined, {
    env: { ...env, TS_ALLOWED_URLS: 'x', TS_JOB_QUEUE_SIZ: '1' },
  })
  t.equal(noFile.job_queue_size, 3)
  t.strictSame(messages(noFile), [
    'warn TS_ALLOWED_URLS is not read without use_env_allowed_urls=true.',
    'warn TS_JOB_QUEUE_SIZ: job_queue_siz is not a known key. Did you mean job_queue_size?',
  ])
})

t.test('an empty variable leaves the value below it in force', async (t) => {
  const config = await load(t, 'enable_envvars_config=true\njob_queue_size=5', {
    env: { TS_JOB_QUEUE_SIZE: '' },
  })
  t.equal(config.job_queue_size, 5)
})

t.test('$$NAME$$ is replaced', async (t) => {
  t.equal(
    (await load(t, 'state_dir=$$ROOT$$/state', { env: { ROOT: '/srv' } })).state_dir,
    '/srv/state',
  )
  await t.rejects(
    load(t, 'state_dir=$$ROOT$$'),
    /:1: state_dir uses the environment variable ROOT, which is not set/,
  )
})

t.test('only the quick start on loopback needs no token', async (t) => {
  const quick = { models: ['m.onnx'], isQuickStart: true }
  const isOpen = async (...args) => (await load(t, ...args)).disable_token_authorization
  t.equal(await isOpen(undefined, quick), true)
  t.equal(await isOpen('', quick), false)
  t.equal(await isOpen(undefined, { models: ['m.onnx'] }), false)
  t.equal(
    await isOpen(undefined, { ...quick, flags: { disable_token_authorization: 'false' } }),
    false,
  )
  for (const key of ['grpc_inference_address', 'grpc_management_address']) {
    t.equal(await isOpen(undefined, { ...quick, flags: { [key]: '0.0.0.0' } }), false)
  }
  for (const key of ['inference_address', 'management_address']) {
    t.equal(await isOpen(undefined, { ...quick, flags: { [key]: 'http://0.0.0.0:1' } }), false)
    t.equal(
      await isOpen(undefined, { ...quick, flags: { [key]: 'http://127.example.com:1' } }),
      false,
    )
  }
})

t.test('model_snapshot, as people write it', async (t) => {
  const json =
    '{"name":"startup.cfg","modelCount":1,"models":{"m":{"1.0":{"defaultVersion":true,"marName":"m.mar","minWorkers":0,"maxWorkers":5,"responseTimeout":0}}}}'
  const shapes = {
    plain: json,
    'single quotes': json.replaceAll('"', "'"),
    'in quotes': `'${json}'`,
    'quotes that a shell ate': json.replaceAll('"', ''),
    'every value as text': json.replace(/:(\w+)/g, ':"$1"'),
    'continued lines and a last comma': json.replaceAll(',', ',\\\n  ').replace('}', ',}'),
    'no count': json.replace('"modelCount":1,', ''),
  }
  const values = { minWorkers: 0, maxWorkers: 5 }
  const model = { name: 'm', version: '1.0', marName: 'm.mar', isDefault: true, wasNamed: false }
  for (const [name, value] of Object.entries(shapes)) {
    const config = await load(t, `NUM_WORKERS=1\nmodel_snapshot=${value}`)
    t.strictSame(config.model_snapshot, [{ ...model, values }], name)
    t.match(messages(config), [/^info .*NUM_WORKERS is not needed/], name)
  }
  t.strictSame((await load(t, 'model_snapshot={}')).model_snapshot, [])
})

t.test('TS_OPEN_INFERENCE_PROTOCOL is read without enable_envvars_config', async (t) => {
  for (const [value, isOn] of Object.entries({ oip: true, v1: false })) {
    const env = { TS_OPEN_INFERENCE_PROTOCOL: value }
    const config = await load(t, `ts_open_inference_protocol=${!isOn}`, { env })
    t.hasStrict(config, { ts_open_inference_protocol: isOn })
  }
})

t.test('a wrong value names its line, its key and what is expected', async (t) => {
  const cases = {
    'job_queue_size=lots': /:1: job_queue_size must be a whole number, 1 or more, not "lots"/,
    '\nenable_model_api=yes': /:2: enable_model_api must be true or false, not "yes"/,
    'inference_address=ftp://0.0.0.0:8443': /must be http:.*https:.* or unix:\/PATH/,
    'inference_address=8080': /must be http:\/\/HOST:PORT/,
    'allowed_urls=(': /allowed_urls must be a list in which each item is a regular expression/,
    'models={\n"a": {}\n}': /:1: models is not valid JSON.*must end with a backslash/,
    'models={"a": {"batchSize": 2}}': /models.a.batchSize must be a JSON object/,
    'models={"a": {"1": {"batchSize": "four"}}}': /models.a.1.batchSize must be a whole number/,
    'model_snapshot={"models": {"a": {"1": {}}}}': /model_snapshot.models.a.1 has no marName/,
    'model_snapshot={"a": {"1": {"marName": "a.mar"}}}': /model_snapshot has no "models"/,
    'model_store=C:\\users\\me': /not a valid properties file.*backslash/,
    'model_store=C:\\store\\\nlog_level=debug':
      /:1: a backslash .* joins the next one to model_store/,
    'model_store=C:\\store\\\r\ncolour=blue': /:1: a backslash .* joins/,
    'model_store=D:\\\ncolour=blue': /:1: a backslash .* joins/,
    'state_dir=state\\\nlog_level debug': /:1: a backslash .* joins/,
    'state_dir=state\\\n# logs': /:1: a backslash .* joins/,
    'load_models=a.mar, # first \\\n  b.mar': /:1: a backslash .* no comment inside/,
    'log_level=warn\n\nlog_level=debug': /:1: log_level is given twice. It is also at .*:3/,
    'models={"a": {"1": {"batchSize": 2}}, "a": {"2": {}}}': /:1: a is given twice in models/,
    'models={a: {1: {batchSize: 2, batchSize: 3}}}': /batchSize is given twice in models/,
  }
  for (const [content, expected] of Object.entries(cases)) {
    t.match(await load(t, content).catch(explain), expected, content)
  }
})

t.test("a value is as typed, unless its backslashes are Java's", async (t) => {
  const { raw } = String
  const typed = [
    raw`C:\models\new`,
    raw`C:\new\temp\runs`,
    raw`D:\#1`,
    raw`models\new`,
    raw`\\nas\team\models`,
    raw`"C:\Program Files\models"`,
    raw`https://a\.example/\d+`,
    '#secret',
  ].map((value) => [value, value])
  const escaped = [
    [raw`C\:\\models\\new`, raw`C:\models\new`],
    [raw`C:\\models\\new  # was C:\old`, raw`C:\models\new`],
    [raw`http\://host/caf\u00e9 \#1`, 'http://host/café #1'],
    ['a.mar,\\\n  b=C:\\new\\b.mar,\\\n  c.mar', raw`a.mar,b=C:\new\b.mar,c.mar`],
    ['https://very\\\n  long', 'https://verylong'],
  ]
  for (const [written, value] of [...typed, ...escaped]) {
    t.equal(parseProperties(`load_models=${written}\n`, 'f')[0].value, value, written)
  }
})

t.test('any text parses, or is rejected with a message', async (t) => {
  const unit = fc.constantFrom('a', '=', ':', ' ', '#', '\\', '\n', '\r', '"', 'u', '0', '\t')
  const property = fc.property(fc.string({ unit, maxLength: 40 }), (text) => {
    try {
      return parseProperties(text, 'f').every(({ value }) => value === value.trim())
    } catch (error) {
      return error.code === 'INVALID_CONFIG'
    }
  })
  t.doesNotThrow(() => fc.assert(property, { seed: 2, numRuns: 2000 }))
})
