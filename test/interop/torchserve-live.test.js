import { cpSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { call, runCli, serve } from '../support/cli.js'
import { projectRoot, writeFiles } from '../support/files.js'
import { referenceEnvironment, referencePython, runReference } from './support/python.js'
import {
  asFlags,
  asProperties,
  freePortSettings,
  runArchiver,
  startTorchServe,
} from './support/torchserve.js'
import { typedModelFiles } from './support/typed-model.js'

const { folder, expected: photographs } = await runReference(t, 'eager_models.py')
const sources = join(projectRoot, 'test/interop/torchserve')
cpSync(join(sources, 'pytorch'), folder, { recursive: true })
writeFiles(folder, {
  'double.onnx': typedModelFiles['double.onnx'],
  'affine.yaml': 'handler: {unit: metres}',
  'chain.yaml': 'models: {double: {url: double.mar}}\ndag: {double: [join]}',
})

async function archiveWithTorchServe(name, flags) {
  const common = { 'model-name': name, version: '1.0', 'export-path': 'store' }
  const weights = { 'model-file': `${name}.py`, 'serialized-file': `${name}.pth` }
  await runArchiver(t, 'torch-model-archiver', { ...common, ...weights, ...flags }, folder)
}

async function archiveWithOrtserve(command, flags) {
  const args = [command, ...asFlags({ ...flags, 'export-path': 'store' })]
  const { code, stderr } = await runCli(args, { cwd: folder })
  if (code !== 0) throw new Error(stderr)
}

await archiveWithOrtserve('archive', {
  'model-name': 'double',
  version: '1.0',
  'serialized-file': 'double.onnx',
  handler: 'onnx_handler.py',
})
await Promise.all([
  archiveWithOrtserve('archive-workflow', {
    'workflow-name': 'chain',
    'spec-file': 'chain.yaml',
    handler: join(sources, 'handlers/nodes.py'),
  }),
  archiveWithTorchServe('resnet', {
    handler: 'image_classifier',
    'extra-files': 'index_to_name.json',
    'archive-format': 'zip-store',
  }),
  archiveWithTorchServe('affine', { handler: 'affine_handler.py', 'config-file': 'affine.yaml' }),
])

const ports = await freePortSettings()
writeFiles(folder, {
  'config.properties': asProperties({
    ...ports,
    model_store: 'store',
    load_models: 'resnet.mar,affine.mar',
    default_workers_per_model: 1,
    default_startup_timeout: 600,
    disable_system_metrics: true,
    python: await referencePython(),
  }),
})
const args = [
  '--ts-config',
  'config.properties',
  '--ncs',
  '--disable-token-auth',
  '--enable-model-api',
]
const [ours] = await Promise.all([
  serve(t, args, { cwd: folder, env: referenceEnvironment }),
  startTorchServe(t, args, folder),
])
const theirs = { inference: ports.inference_address, management: ports.management_address }

/** Makes one call to each server. TorchServe's response is first. */
function callBoth(api, path, init) {
  const ask = (server) => call(server[api] + path, { method: 'POST', ...init })
  return Promise.all([ask(theirs), ask(ours)])
}

/** Asserts that both answer with this status and this JSON. */
function bothAnswer(t, responses, status, json, message) {
  const seen = responses.map((response) => [response.status, JSON.parse(response.text)])
  t.strictSame(
    seen,
    [
      [status, json],
      [status, json],
    ],
    message,
  )
}

t.test('an eager ResNet-18 with image_classifier gives the same answers', async (t) => {
  for (const [file, word] of Object.entries(photographs)) {
    const body = readFileSync(join(folder, file))
    const responses = await callBoth('inference', '/predictions/resnet', { body })
    const [wanted, got] = responses.map(({ text }) => JSON.parse(text))
    const labels = Object.keys(wanted)
    t.match(labels, { length: 5, 0: new RegExp(word) }, `TorchServe recognises ${file}`)
    t.strictSame(Object.keys(got), labels, 'the labels agree, in order')
    // The two may give PyTorch different numbers of threads, which changes the order of sums.
    const largest = Math.max(...labels.map((label) => Math.abs(got[label] - wanted[label])))
    t.ok(largest < 1e-5, `the probabilities agree, within ${largest}`)
  }
  const rejections = await callBoth('inference', '/predictions/resnet', { body: 'no image' })
  for (const { body } of rejections) t.hasStrict(body, { code: 503, message: 'Prediction failed' })
})

t.test('a subclass of BaseHandler gives the same answers', async (t) => {
  const body = { values: [1, 10] }
  const predict = (init) => callBoth('inference', '/predictions/affine', init)
  bothAnswer(t, await predict({ body }), 200, { values: [21.5, 42], unit: 'metres' }, 'predict')

  const explained = await callBoth('inference', '/explanations/affine', { body })
  bothAnswer(t, explained, 200, [1, 20], 'explain')

  const [wanted, got] = await predict({ body, headers: { 'x-as': 'tensor' } })
  t.match(wanted.text, /^PK/, 'a tensor comes as the zip of torch.save')
  t.ok(got.bytes.equals(wanted.bytes), 'with the same bytes')

  for (const { body } of await predict({ body: { values: [1] } })) {
    t.hasStrict(body, { code: 422, type: 'InternalServerException', message: 'two values, please' })
  }
  const path = '/models/affine?customized=true'
  for (const { body } of await callBoth('management', path, { method: 'GET' })) {
    t.strictSame(body[0].customizedMetadata, { model: 'Affine', training: false })
  }
})

t.test("TorchServe loads the .mar and the .war that ortserve's archiver writes", async (t) => {
  const status = 'Workflow chain has been registered and scaled successfully.'
  bothAnswer(t, await callBoth('management', '/workflows?url=chain.war'), 200, { status })

  const body = Buffer.from('[1, -4]')
  const alone = await callBoth('inference', '/predictions/chain__double', { body })
  bothAnswer(t, alone, 200, [2, -8], 'the model answers')
  const chained = await callBoth('inference', '/wfpredict/chain', { body })
  bothAnswer(t, chained, 200, { body: 'bytearray [2.0,-8.0]' }, 'the workflow answers')
})
