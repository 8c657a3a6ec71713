// Models that come with safetensors alone: embeddings of each family, int8, and the exporter.
import { readdirSync, readFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import t from 'tap'
import { largestDifference } from '../handlers/support/serve-models.js'
import { readTree } from '../support/archives.js'
import { anyPorts, oneWorker, runCli, serve, set } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { hubHost } from '../support/web-host.js'
import { optimumPackages } from './support/generators.js'
import { referenceEnvironment, referencePython, runReferences } from './support/python.js'

const [embeddings, others] = await runReferences(t, [
  ['hub_embeddings.py'],
  ['other_architectures.py'],
])
const { texts, vectors } = embeddings.expected
const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0)

async function embedAll(t, source, ...flags) {
  const url = source.startsWith('/') ? source : `hf://${source}`
  const server = await serve(
    t,
    [url, '--handler', 'text_embedding', ...flags, ...oneWorker],
    // With no Python, and a cache that goes with the test, since these take gigabytes.
    { env: { PATH: '', HF_HOME: tempFolder(t) } },
  )
  const embed = async (inputs) =>
    (await server.predict(basename(source), { inputs, truncate: true })).body
  const [together, alone] = [await embed(texts), await embed(texts[4])]
  t.equal((await server.describe(basename(source))).batching.joined, true, `${source} is batched`)
  await server.stop()
  // Those without a Normalize module are compared by direction.
  const unit = (vector) => vector.map((it) => it / Math.hypot(...vector))
  return { together: together.map(unit), alone: unit(alone) }
}

t.test("each family's vectors match sentence-transformers", async (t) => {
  for (const [source, wanted] of Object.entries(vectors)) {
    const { together } = await embedAll(t, source)
    const largest = largestDifference(together.flat(), wanted.flat())
    t.comment(
      `${basename(source)}: the largest difference in ${texts.length} vectors is ${largest}`,
    )
    t.ok(largest < 1e-4, basename(source))
  }
})

t.test('in int8, vectors keep a cosine of 0.99, alone or in a batch', async (t) => {
  for (const source of Object.keys(vectors).slice(0, 2)) {
    const { together, alone } = await embedAll(t, source, '--precision', 'int8')
    const lowest = Math.min(...together.map((vector, at) => dot(vector, vectors[source][at])))
    const moved = largestDifference(alone, together[4])
    t.comment(`${source}: the lowest cosine is ${lowest}, and a batch moves a value by ${moved}`)
    t.ok(lowest >= 0.99 && lowest < 0.99999, source)
    t.ok(moved < 1e-4, `${source}: a batch changes nothing`)
  }
})

const python = set(`python=${await referencePython()}`)
const exporting = async (t) => ({
  ...referenceEnvironment,
  PYTHONPATH: await optimumPackages(),
  HF_HOME: tempFolder(t),
})

t.test('the exporter keeps the pooling, prompt, preprocessing and labels', async (t) => {
  const { folder, expected } = others
  const read = (name) =>
    Object.fromEntries(
      Object.keys(readTree(join(folder, name))).map((it) => [
        it,
        readFileSync(join(folder, name, it)),
      ]),
    )
  const files = { ...read('embedder'), 'modeling.py': 'raise SystemExit', 'pytorch_model.bin': 'x' }
  const hub = await hubHost(t, { 'org/embedder': { task: 'sentence-similarity', files } })
  const env = { ...(await exporting(t)), HF_ENDPOINT: hub.url }
  const sources = [
    'hf://org/embedder',
    ...['classifier', 'pickled', 'reward'].map((it) => join(folder, it)),
  ]
  const asked = set('allow_pickled_weights=true')
  const first = await serve(t, [...sources, ...python, ...asked, ...oneWorker], { env })
  await first.logged(/^Exporting hf:\/\/org\/embedder: \d+%/)
  t.notOk(hub.downloads().some((it) => /\.(py|bin)$/.test(it)))
  const again = await serve(t, [...sources, ...oneWorker], { env: { ...env, PATH: '' } })
  for (const server of [first, again]) {
    for (const name of ['embedder', 'pickled']) {
      const { body } = await server.predict(name, expected.text)
      t.ok(largestDifference(body, expected.vector) < 1e-4, name)
    }
    const [reward] = Object.values((await server.predict('reward', expected.text)).body)
    t.ok(Math.abs(reward - expected.reward) < 1e-4, 'its RoPE settings apply')
    const { body } = await server.predict('classifier', readFileSync(join(folder, 'cat.png')))
    const labels = Object.keys(expected.classes)
    t.ok(
      largestDifference(
        labels.map((it) => body[it]),
        Object.values(expected.classes),
      ) < 1e-4,
    )
  }
})

t.test('an export that differs from the original is not served', async (t) => {
  const env = await exporting(t)
  const skewed = tempFolder(t, {
    'sitecustomize.py': [
      'from onnxruntime import InferenceSession as Session',
      'run = Session.run',
      'Session.run = lambda *args: [it + 0.01 for it in run(*args)]',
    ].join('\n'),
  })
  const { code, stderr } = await runCli(
    ['serve', join(others.folder, 'embedder'), ...python, ...anyPorts],
    {
      cwd: tempFolder(t),
      env: { ...env, PYTHONPATH: `${skewed}:${env.PYTHONPATH}` },
    },
  )
  t.match([code, stderr], [1, /The export differs from the original/])
  t.strictSame(readdirSync(join(env.HF_HOME, 'ortserve/v1'), { recursive: true }), [
    'partial-folders',
  ])
})

t.test('the exporter makes up no tensor', async (t) => {
  const source = [join(others.folder, 'embedder'), '--handler', 'text_classifier']
  const options = { cwd: tempFolder(t), env: await exporting(t) }
  const { code, stderr } = await runCli(['serve', ...source, ...python, ...anyPorts], options)
  t.match([code, stderr], [1, /The weights have no tensor classifier\./])
})
