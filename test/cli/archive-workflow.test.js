import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { unpack } from '../../dist/src/artifacts/archive/unpack.js'
import { readTree } from '../support/archives.js'
import { runCli } from '../support/cli.js'
import { tempFolder } from '../support/files.js'

const spec = `models:
  detect: { url: detect.mar }
  read: { url: ./nets/read.onnx }
  remote: { url: "https://models.example/m.mar" }
  spare: { url: spare.mar }
dag:
  prepare: [detect]
  detect: [read, remote]
`
const sources = {
  'flow/spec.yaml': spec,
  'flow/handler.ts': 'export { prepare } from "./lib/steps.js"',
  'extras/lib/steps.js': 'export function prepare() {}',
  'extras/nets/read.onnx': 'weights',
  'models/detect.mar': '',
}
const common = '--workflow-name pets --spec-file flow/spec.yaml --export-path out'
const whole = `${common} --handler flow/handler.ts --extra-files extras --model-store models`

function archiverIn(t, files) {
  const cwd = tempFolder(t, { ...sources, ...files, 'tmp/.keep': '' })
  const env = { TMPDIR: join(cwd, 'tmp') }
  async function packed() {
    const folder = tempFolder(t)
    await unpack(join(cwd, 'out/pets.war'), folder)
    const { 'WAR-INF/MANIFEST.json': manifest, ...files } = readTree(folder)
    return { manifest: JSON.parse(manifest), names: Object.keys(files).sort() }
  }
  return {
    cwd,
    packed,
    run: (flags) => runCli(['archive-workflow', ...flags.split(' ')], { cwd, env }),
  }
}

t.test("it packs a workflow with TorchServe's manifest", async (t) => {
  const { cwd, run, packed } = archiverIn(t)
  t.match(await run(whole), {
    code: 0,
    stdout: `Wrote ${join(cwd, 'out/pets.war')}`,
    stderr: /^note: spec.yaml:5: dag does not name spare/,
  })
  const { manifest, names } = await packed()
  t.strictSame(names, ['handler.ts', 'lib/steps.js', 'nets/read.onnx', 'spec.yaml'])
  t.strictSame(manifest.workflow, {
    workflowName: 'pets',
    specFile: 'spec.yaml',
    handler: 'handler.ts',
  })
  t.match(manifest, {
    createdOn: /^\d\d\/\d\d\/\d{4} /,
    archiverVersion: String,
    ortserveFormat: 1,
  })

  t.match(await run(whole), { code: 1, stderr: /already exists.*--force/ })
  t.match(await run(`${whole} -f --extra-files out`), { code: 0 })
  t.strictSame((await packed()).names, names, 'it does not pack its own output')
})

t.test('the handler may be Python, or absent if no node needs it', async (t) => {
  const { run, packed } = archiverIn(t, {
    'h.py': 'import io\n\ndef prepare(data, context):\n    return data\n',
    'imports.py': 'from steps import (\n    other,\n    prepare,\n)\n',
    'models.yaml': 'models: { a: { model: resnet } }\ndag: { a: [] }',
  })
  for (const [flags, handler] of [
    ['--handler h.py', 'h.py'],
    ['--handler imports.py', 'imports.py'],
    ['--spec-file models.yaml', undefined],
  ]) {
    t.match(await run(`${common} -f ${flags}`), { code: 0 })
    t.equal((await packed()).manifest.workflow.handler, handler)
  }
})

t.test('a mistake is reported, and nothing is written', async (t) => {
  const { cwd, run } = archiverIn(t, {
    'blank.yaml': spec.replace('dag:', '  retry-attempts:\ndag:'),
    'cycle.yaml': `${spec}  read: [detect]`,
    'absent.yaml': spec.replace('detect.mar', 'detekt.mar'),
    'h.py': 'def prepar(data, context): pass',
  })
  const before = readdirSync(cwd, { recursive: true })
  for (const [flags, code, stderr] of [
    [`${whole} --spec-file blank.yaml`, 1, /blank.yaml:6: models.retry-attempts must be/],
    [
      `${whole} --spec-file cycle.yaml`,
      1,
      /Not a valid DAG. cycle.yaml:9: .*detect -> read -> detect/,
    ],
    [`${whole} --spec-file absent.yaml`, 1, /absent.yaml:2: url .*Did you mean detect.mar\?/],
    [`${common} --handler flow/handler.ts`, 1, /handler.ts:1: .*lib\/steps.js/],
    [`${common} --handler h.py`, 1, /spec.yaml:7: .*prepare.*Did you mean prepar\?/],
    [common, 1, /spec.yaml:7: .*no handler file/],
    [`${common} --handler flow/spec.yaml`, 2, /--handler: .* is not a handler file/],
    [`${whole} --spec-file none.yaml`, 2, /--spec-file: there is no file/],
    [`${whole} --model-store none`, 2, /--model-store: there is no folder/],
    [`${whole} --workflow-name ../pets`, 2, /not a valid name/],
  ]) {
    t.match(await run(flags), { code, stderr }, String(stderr))
  }
  t.strictSame(readdirSync(cwd, { recursive: true }), before)
})
