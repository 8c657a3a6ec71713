// Triton's and KServe's clients, against one server that has tokens on.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import Papa from 'papaparse'
import t from 'tap'
import { serve } from '../support/cli.js'
import { modelFolder, tempFolder } from '../support/files.js'
import { affine, identity } from '../support/graphs.js'
import { workflowFolder } from '../support/workflows.js'
import { clientEnvironment, clientPython, keyFlags, keys, runChecks } from './support/clients.js'
import { perfAnalyzerCommand, run } from './support/programs.js'

const datatypes = {
  BOOL: 'bool',
  ...Object.fromEntries([8, 16, 32, 64].map((bits) => [`UINT${bits}`, `uint${bits}`])),
  ...Object.fromEntries([8, 16, 32, 64].map((bits) => [`INT${bits}`, `int${bits}`])),
  ...Object.fromEntries([16, 32, 64].map((bits) => [`FP${bits}`, `float${bits}`])),
  BYTES: 'string',
}
const identities = Object.entries(datatypes).map(([name, type]) => [`${name}.onnx`, identity(type)])
const files = {
  ...Object.fromEntries(identities),
  'affine.onnx': affine(),
  'spare.onnx': affine(),
  'scale/1/model.onnx': affine({ scale: 1 }),
  'scale/3/model.onnx': affine({ scale: 3 }),
  'scale/config.pbtxt': `
    platform: "onnxruntime_onnx"
    max_batch_size: 8
    input [{ name: "x", data_type: TYPE_FP32, dims: [4] }]
    output [{ name: "y", data_type: TYPE_FP32, dims: [4] }]
    version_policy { all {} }
    dynamic_batching { max_queue_delay_microseconds: 2000 }
    instance_group [{ count: 1, kind: KIND_CPU }]`,
  ...modelFolder('five', { onnx: affine(), yaml: 'batchSize: 5\nmaxBatchDelay: 600000' }),
  ...modelFolder('sums', {
    python: `
      def handle(inputs, context):
          return inputs and [answer(each["data"]) for each in inputs]

      def answer(data):
          return data.upper() if isinstance(data, str) else [float(sum(row)) for row in data]`,
  }),
  ...workflowFolder(
    'twice',
    'models:\n  first: { model: affine }\n  second: { model: affine }\ndag:\n  first: [second]',
  ),
}
const models = [...identities.map(([name]) => name), 'affine.onnx', 'scale', 'five', 'sums']
const settings = [
  'load_workflows=twice',
  'workflow_store=.',
  'service_envelope=kservev2',
  'default_workers_per_model=1',
].flatMap((it) => ['--set', it])
const flags = ['--model-store', '.', '--enable-model-api', ...settings, ...keyFlags]
const [server, python] = await Promise.all([
  serve(t, [...flags, '--models', ...models], { files }),
  clientPython(),
])
const addresses = { http: server.inference, grpc: server.grpcInference }

t.test('tritonclient', (t) => runChecks(t, 'triton_checks.py', { ...addresses, keys }))

t.test("KServe's clients", (t) => runChecks(t, 'kserve_checks.py', { ...addresses, keys }))

t.test('perf_analyzer', async (t) => {
  const [program, ...first] = await perfAnalyzerCommand(python)
  const cwd = tempFolder(t)
  for (const [protocol, model, ...more] of [
    ['http', 'affine'],
    ['http', 'scale', '-x', '1', '-b', '2'],
    ['http', 'twice'],
    ['grpc', 'affine'],
    ['grpc', 'scale', '--streaming'],
  ]) {
    const name = [protocol, model, ...more].join(' ')
    const target = ['-i', protocol, '-u', addresses[protocol].replace('http://', ''), '-m', model]
    const key = ['-H', `authorization:Bearer ${keys.inference}`]
    // A fixed number of requests is one window, so nothing depends on a steady machine.
    const load = ['--concurrency-range', '4', '--request-count', '200']
    const args = [...first, ...target, ...key, ...load, ...more, '-f', 'report.csv']
    const { stdout } = await run(program, args, { cwd, env: clientEnvironment })
    const csv = readFileSync(join(cwd, 'report.csv'), 'utf8').trim()
    const [report] = Papa.parse(csv, { header: true, dynamicTyping: true }).data
    // A workflow has no queue but those of its nodes.
    const queue = model === 'twice' ? [] : ['Server Queue']
    for (const column of ['Inferences/Second', 'Server Compute Infer', ...queue])
      t.ok(report[column] > 0, `${name}: ${column}`, { stdout })
    for (const count of ['Inference count', 'Execution count', 'Successful request count'])
      t.match(stdout, new RegExp(`${count}: [1-9]`), `${name}: ${count}`)
  }
})
