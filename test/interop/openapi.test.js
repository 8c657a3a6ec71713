import { join } from 'node:path'
import t from 'tap'
import { tokenizerFiles, toyModel } from '../handlers/support/text-models.js'
import { call, serve } from '../support/cli.js'
import { deploy } from '../support/deploying.js'
import { modelFolder, projectRoot, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { asJob, workflowFolder } from '../support/workflows.js'
import { schemathesisPython } from './support/clients.js'
import { run } from './support/programs.js'
import { referenceEnvironment } from './support/python.js'

const keys = { inference: 'inference-key-0123456789', management: 'management-key-0123456789' }
const bearer = (api) => `Bearer ${keys[api]}`
const row = { inputs: { x: [[1, 2, 3, 4]] } }
const textModel = (name, handler, output) =>
  modelFolder(name, { handler, onnx: toyModel([output]), files: tokenizerFiles })
const server = await serve(
  t,
  [
    ...[
      'm.onnx',
      'embed',
      'classify',
      `gpt2=${join(projectRoot, 'test/runtime/generation/models/gpt2')}`,
      '--model-store',
      '.',
      '--enable-model-api',
    ],
    // No URL that it makes up may be fetched.
    ...['load_workflows=w', 'allowed_urls=none', 'log_level=debug'].flatMap((it) => ['--set', it]),
  ],
  {
    files: {
      'm.onnx': affine(),
      ...textModel('embed', 'text_embedding', 'sentence_embedding'),
      ...textModel('classify', 'text_classifier', 'logits'),
      ...workflowFolder('w', 'dag:\n  a: [b]', 'export const a = () => 1, b = () => 2'),
    },
    env: { TS_INFERENCE_KEYS: keys.inference, TS_MANAGEMENT_KEYS: keys.management },
  },
)
const documentOf = async (api) => (await call(`${server[api]}/openapi.json`)).body
const job = await server.predict('m', row, {
  headers: { ...asJob.headers, authorization: bearer('inference') },
})
const { report } = await deploy(
  server,
  { name: 'spare', source: './absent' },
  '-H',
  `authorization: ${bearer('management')}`,
)

t.test('each port lists its routes, with the key that each needs', async (t) => {
  const unlisted = /\*$|sharedmemory|^\/console/
  const shapeOf = (path) => path.replace(/{\w+}|(?<=\/):\w+(\(.*\))?/g, '_').replace('::', ':')
  for (const api of ['inference', 'management', 'metrics']) {
    const served = server.logs.filter(
      ({ on, route, methods }) =>
        on === `${api}_address` &&
        route &&
        !unlisted.test(route) &&
        (route !== '/' || methods[0] !== 'OPTIONS'),
    )
    const { paths } = await documentOf(api)
    t.strictSame(
      new Set(Object.keys(paths).map(shapeOf)),
      new Set(served.map(({ route }) => shapeOf(route))),
      api,
    )
    const ids = Object.values(paths).flatMap((it) =>
      Object.values(it).map(({ operationId }) => operationId),
    )
    t.equal(new Set(ids).size, ids.length)
  }
  const { paths } = await documentOf('inference')
  t.strictSame(
    [paths['/ping'].get, paths['/feedback'].post, paths['/v2/repository/index'].post].map(
      ({ security }) => security,
    ),
    [[], [{ inference: [] }], [{ management: [] }]],
  )
  const spec = (await documentOf('management')).paths['/deployments'].post.requestBody.content[
    'application/json'
  ].schema
  t.hasStrict(spec, {
    required: ['name', 'source'],
    properties: { rollout: { properties: { requests: { type: 'integer', default: 50 } } } },
  })
})

/** Real names are among the choices, so that it gets past "not found". */
async function fuzz(api, isWanted) {
  const document = await documentOf(api)
  for (const [path, methods] of Object.entries(document.paths)) {
    for (const [method, operation] of Object.entries(methods)) {
      if (!isWanted(method)) delete methods[method]
      // With it, every status would count as documented.
      delete operation.responses.default
      const id = path.startsWith('/jobs') ? job.body.id : report.id
      const real = {
        model_name: ['m', 'gpt2', 'embed', 'classify'],
        model_version: ['1.0'],
        name: ['w'],
        id: [id],
        shortId: [id.slice(0, 8)],
      }
      for (const it of operation.parameters)
        if (it.in === 'path') it.schema = { anyOf: [{ enum: real[it.name] }, it.schema] }
    }
  }
  writeFiles(server.cwd, {
    'api.json': document,
    'schemathesis.toml': [
      ...Object.entries(keys).map(([name, key]) => `[auth.openapi.${name}]\nbearer = "${key}"`),
      // A thousand workers are valid, and would take the machine.
      '[parameters]\n"query.min_worker" = 1\n"query.initial_workers" = 1',
      // These are rejections. A crash is a 500.
      '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "501", "503", "504"]',
    ].join('\n'),
  })
  const checks =
    'not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance'
  const args = [
    'run',
    'api.json',
    '--url',
    server[api],
    '--checks',
    checks,
    '--phases',
    'fuzzing',
    '--max-examples',
    String(10 * (process.env.FUZZ_SCALE ?? 1)),
    '--seed',
    '11',
    '--generation-database',
    'none',
    '--suppress-health-check',
    'all',
  ]
  return run(await schemathesisPython(), ['-m', 'schemathesis.cli', ...args], {
    cwd: server.cwd,
    env: referenceEnvironment,
  }).catch((error) => error)
}

t.test('a seed of 64 bits, as clients draw them, is no crash', async (t) => {
  const body = '{"prompt": "a", "max_tokens": 1, "temperature": 1, "seed": 9007199254740993123}'
  const headers = { authorization: bearer('inference') }
  t.equal(
    (await call(`${server.inference}/v1/completions`, { method: 'POST', body, headers })).status,
    200,
  )
})

t.test('schemathesis finds no crash and no undocumented answer', async (t) => {
  const rounds = [
    ['inference', () => true],
    ['management', (method) => method !== 'delete'],
    ['management', (method) => method === 'delete'],
  ]
  for (const [api, isWanted] of rounds) {
    const { code = 0, stdout, stderr } = await fuzz(api, isWanted)
    t.equal(code, 0, api, { output: stdout + stderr })
    t.ok(Number(/(\d+) generated/.exec(stdout)?.[1]) > 30)
    t.comment(/\d+ generated.*/.exec(stdout)?.[0])
  }
  t.strictSame(
    server.logs.filter(({ stack }) => stack),
    [],
  )
  t.hasStrict(await server.stop(), { code: 0 })
})
