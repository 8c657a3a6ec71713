// What a model's files state reaches its answers, or stops its load.
import t from 'tap'
import { channelMeans, solid } from '../handlers/support/image-models.js'
import { checkClose, labelsOf } from '../handlers/support/serve-models.js'
import { under, zipOf } from '../support/archives.js'
import { anyPorts, runCli, serve } from '../support/cli.js'
import { modelFolder, tempFolder } from '../support/files.js'

const raw = 'handler: {mean: 0, std: 1, activation: none}\n'
const labels = ['red', 'green', 'blue']
const pets = modelFolder('pets', {
  onnx: channelMeans,
  handler: 'image_classifier',
  files: { 'index_to_name.json': ['cat', 'dog', 'emu'] },
})
const ownKeys = modelFolder('own', {
  handler: 'export default { handle: (_, { config }) => [config.label] }',
  yaml: Buffer.from('label: \x935 \x80\x94', 'latin1'),
})

t.test('settings beside a model are read, and flags leave an archive its own', async (t) => {
  const files = {
    'index_to_name.json': labels,
    ...under('processed', {
      'processed.onnx': channelMeans,
      'preprocessor_config.json': { image_mean: [0, 0, 0], image_std: [0.5, 0.5, 0.5] },
      'model-config.yaml': 'handler: {activation: none}',
    }),
    ...under('bare', { 'bare.onnx': channelMeans, 'model-config.yaml': raw }),
    ...under('short', { 'model.onnx': channelMeans, 'model-config.yml': raw }),
    'pets.mar': zipOf(pets),
    ...ownKeys,
    ...modelFolder('store/slip', { onnx: channelMeans, yaml: 'handlers: {mean: 0}' }),
    ...modelFolder('store/outdented', { onnx: channelMeans, yaml: 'handler:\nmean: 0' }),
    ...modelFolder('store/inner', {
      onnx: channelMeans,
      handler: 'image_classifier',
      yaml: 'handler: {means: 0}',
    }),
    ...modelFolder('store/compiled', { onnx: channelMeans, yaml: 'pt2: eager\nparallelLevel: 0' }),
  }
  const sources = ['processed/processed.onnx', 'bare/bare.onnx', 'short', 'pets.mar', 'own']
  const flags = ['--handler', 'image_classifier', '--extra-files', 'index_to_name.json']
  const store = ['--model-store', 'store', '--enable-model-api']
  const oneWorker = ['--set', 'default_workers_per_model=1']
  const server = await serve(t, [...sources, ...flags, ...store, ...oneWorker], { files })
  const image = await solid([255, 102, 51])
  for (const [name, scores] of Object.entries({
    processed: [2, 0.8, 0.4],
    bare: [1, 0.4, 0.2],
    short: [1, 0.4, 0.2],
  })) {
    const answer = await server.predict(name, image)
    t.same(labelsOf(answer), labels, name)
    checkClose(t, Object.values(answer.body), scores, name, 1e-3)
  }
  t.same(labelsOf(await server.predict('pets', image)), ['cat', 'dog', 'emu'])
  t.equal((await server.predict('own', 'x')).text, '“5 €”', 'from Windows-1252')

  const register = (url) => server.manage('POST', `/models?url=${url}&initial_workers=1`)
  t.match((await register('slip')).text, /unknown key, \\"handlers\\". Did you mean handler/)
  t.match((await register('outdented')).text, /unknown key, \\"mean\\".* go below \\"handler:/s)
  t.match((await register('inner')).text, /unknown key, \\"means\\". Did you mean mean/)
  t.equal((await register('compiled')).status, 200)
})

t.test('flags that no model takes are refused', async (t) => {
  const cwd = tempFolder(t, { ...pets, ...ownKeys })
  t.match(await runCli(['serve', 'pets', 'own', '--handler', 'tensor', ...anyPorts], { cwd }), {
    code: 2,
    stderr: /apply to none of these models/,
  })
})
