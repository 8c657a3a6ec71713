import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, realpathSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { under, zipOf } from '../support/archives.js'
import { runCli, serve } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { archiveFiles, doubler, doublerData } from '../support/sources.js'

const split = { 'net.onnx': doubler('net.bin'), 'net.bin': doublerData }
const named = (modelName) => ({ ...archiveFiles({ modelName }), ...split })

async function checkDoubles(t, server, name) {
  const { body } = await server.predict(name, { inputs: { x: [[1, 2, 3, 4]] } })
  t.strictSame(body, { outputs: { y: [[2, 4, 6, 8]] } }, name)
}

const unshare = ['--map-root-user', '--mount']
const skip = spawnSync('unshare', [...unshare, 'true']).status !== 0 && 'needs mount namespaces'

t.test(
  "serves through a link into another container, as KServe's oci:// has it",
  { skip },
  async (t) => {
    const own = (handler, files) => ({ ...archiveFiles({ handler }), ...files })
    const cwd = tempFolder(t, {
      ...under('image/plain', { 'model.onnx': doubler() }),
      ...under('image/split', split),
      ...under('image/beside', {
        'README.md': '',
        'onnx/m.onnx': doubler(),
        'onnx/tokenizer.json': {},
      }),
      'image/packed/m.mar': zipOf(named('packed')),
      ...under(
        'image/js',
        own('h.ts', {
          'h.ts':
            'import { word } from "./word.js"\nexport default { handle: (all) => all.map(() => word) }',
          'word.js': 'export const word = "js"',
        }),
      ),
      ...under(
        'image/py',
        own('h.py', {
          'h.py': 'def handle(data, context):\n    return data and ["py"]',
        }),
      ),
      ...under('image/flow', {
        'workflow.yaml': 'models:\n  m: { url: net.onnx }\ndag:\n  m: [last]',
        'handler.mjs': 'export const last = () => "flow"',
        ...split,
      }),
      ...under(
        'image/package',
        own('h.js', {
          'h.js':
            'import word from "word"\nexport default { handle: (all) => all.map(() => word) }',
          'node_modules/word/index.js': 'module.exports = "package"',
        }),
      ),
      'image/monday/rows': 'x',
      'image/tuesday/rows': 'y',
      // This side has another folder at that path, which must not be read.
      'models/split/net.bin': new Uint8Array(16),
    })
    const script = 'mount -t tmpfs none models && cp -r image/* models && echo mounted && read line'
    const sidecar = spawn('unshare', [...unshare, 'sh', '-c', script], { cwd })
    t.teardown(() => sidecar.kill())
    await once(sidecar.stdout, 'data')
    symlinkSync(`/proc/${sidecar.pid}/root${realpathSync(cwd)}/models`, join(cwd, 'mnt'))
    const graphs = ['plain', 'split', 'beside', 'packed']
    const scripts = ['js', 'package', 'py']
    const sources = [...graphs, ...scripts].map((name) => `${name}=mnt/${name}`)
    const more = ['bare=mnt/split/net.onnx', '--set', 'load_workflows=mnt/flow']
    const server = await serve(t, [...sources, ...more], { cwd })
    for (const name of [...graphs, 'bare']) await checkDoubles(t, server, name)
    for (const name of scripts) t.equal((await server.predict(name, 'x')).text, name)
    t.equal((await server.run('flow', { inputs: { x: [[1, 2, 3, 4]] } })).text, 'flow')

    const transform = (input) =>
      runCli(
        [
          'transform',
          `${server.inference}/predictions/js`,
          '--input',
          input,
          '--output',
          'mnt/out',
        ],
        { cwd },
      )
    t.equal((await transform('mnt/monday')).code, 0)
    t.equal(readFileSync(join(cwd, 'mnt/out/rows.out'), 'utf8'), 'js')
    t.match((await transform('mnt/tuesday')).stderr, /holds the output of .*monday/)
  },
)
