// What a model's files state reaches its responses, or stops its load.
import { join } from 'node:path'
import t from 'tap'
import { channelMeans, solid } from '../../handlers/support/image-models.js'
import { checkClose, labelsOf } from '../../handlers/support/serve-models.js'
import { readTree, under, zipOf } from '../../support/archives.js'
import { anyPorts, runCli, serve } from '../../support/cli.js'
import { modelFolder, tempFolder } from '../../support/files.js'

const raw = 'handler: {mean: 0, std: 1, activation: none}\n'
const labels = ['red', 'green', 'blue']
const pets = modelFolder('pets', {
  onnx: channelMeans,
  handler: 'image_classifier',
  files: { 'index_to_name.json': ['cat', 'dog', 'emu'] },
})
const legacy = (text) => Buffer.from(text, 'latin1')
const showsLabel = 'export default { handle: (_, { config }) => [config.label] }'
const ownKeys = modelFolder('own', {
  handler: showsLabel,
  yaml: legacy('# \x93caf\xe9\x94\nlabel:\xa0plain # \xe9'),
})

const notUtf8 = {
  western: 'label: \x935 \x80\x94',
  cyrillic: 'label: "a #\xea\xee\xf2"',
  japanese: 'label: [\x94\x4c]',
  block: 'label: |\n  # \xe9',
}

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
    ...Object.assign(
      {},
      ...Object.entries(notUtf8).map(([name, yaml]) =>
        modelFolder(`store/${name}`, { handler: showsLabel, yaml: legacy(`a: 1\n${yaml}`) }),
      ),
    ),
    ...modelFolder('store/literal', { handler: showsLabel }),
    'store/literal/handler.mjs': legacy('export default { handle: () => ["\xea\xee\xf2"] }'),
    'own/handler.mjs': legacy(`// \xea\xee\xf2\n${showsLabel}`),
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
    const response = await server.predict(name, image)
    t.strictSame(labelsOf(response), labels, name)
    checkClose(t, Object.values(response.body), scores, name, 1e-3)
  }
  t.strictSame(labelsOf(await server.predict('pets', image)), ['cat', 'dog', 'emu'])
  t.equal((await server.predict('own', 'x')).text, 'plain', 'comments may be in any encoding')

  const register = (url) => server.manage('POST', `/models?url=${url}&initial_workers=1`)
  t.match((await register('slip')).text, /unknown key, \\"handlers\\". Did you mean handler/)
  t.match((await register('outdented')).text, /unknown key, \\"mean\\".* go below \\"handler:/s)
  t.match((await register('inner')).text, /unknown key, \\"means\\". Did you mean mean/)
  for (const name of Object.keys(notUtf8))
    t.match((await register(name)).text, /yaml:[23]: .*Save the file as UTF-8/s, name)
  t.match((await register('literal')).text, /handler\.mjs: The text is not UTF-8/)
  t.equal((await register('compiled')).status, 200)
})

t.test('an archive gets the files beside its model, unless others are named', async (t) => {
  const cwd = tempFolder(t, {
    'hub/onnx/model.onnx': channelMeans,
    'hub/preprocessor_config.json': '{"do_normalize": false}',
    'hub/index_to_name.json': '["beside"]',
    'hub/model-config.yml': raw,
    'hub/notes.txt': 'x',
    'index_to_name.json': '["named"]',
    'other.yaml': 'batchSize: 2',
  })
  async function archive(name, ...more) {
    const model = ['--serialized-file', 'hub/onnx/model.onnx', '--handler', 'image_classifier']
    const output = ['--model-name', name, '-v', '1', '--archive-format', 'no-archive']
    const { stdout } = await runCli(['archive', ...model, ...output, ...more], { cwd })
    t.match(stdout, /^Added .*preprocessor_config\.json, which lies beside/m)
    const {
      'MAR-INF/MANIFEST.json': manifest,
      'model.onnx': _,
      ...files
    } = readTree(join(cwd, name))
    const texts = Object.entries(files).map(([file, bytes]) => [file, String(bytes)])
    return [JSON.parse(manifest).model.configFile, Object.fromEntries(texts)]
  }
  const processor = { 'preprocessor_config.json': '{"do_normalize": false}' }
  t.strictSame(await archive('found'), [
    'model-config.yml',
    { ...processor, 'index_to_name.json': '["beside"]', 'model-config.yml': raw },
  ])
  t.strictSame(await archive('named', '-c', 'other.yaml', '--extra-files', 'index_to_name.json'), [
    'other.yaml',
    { ...processor, 'index_to_name.json': '["named"]', 'other.yaml': 'batchSize: 2' },
  ])
})

t.test('flags that no model takes are rejected', async (t) => {
  const cwd = tempFolder(t, { ...pets, ...ownKeys })
  t.match(await runCli(['serve', 'pets', 'own', '--handler', 'tensor', ...anyPorts], { cwd }), {
    code: 2,
    stderr: /apply to none of these models/,
  })
})
