import { execFileSync } from 'node:child_process'
import { existsSync, lstatSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs'
import { join, relative } from 'node:path'
import { pathToFileURL } from 'node:url'
import t from 'tap'
import { readTree, tarGzOf, under, zipOf } from '../../support/archives.js'
import { projectRoot } from '../../support/files.js'
import { archiveFiles, doubler, doublerData, failureOf, setUp } from '../../support/sources.js'

const mar = zipOf(archiveFiles())
const namesIn = (folder) => Object.keys(readTree(folder)).sort()

t.test('opens each form of archive, and removes what it unpacked', async (t) => {
  const files = { ...archiveFiles({ handler: 'h.js', configFile: 'c.yaml' }), 'c.yaml': 'a: 1' }
  const archives = {
    'plain.mar': zipOf(files),
    'finder.mar': zipOf({ ...under('top', files), '__MACOSX/top/._c.yaml': '', '.DS_Store': '' }),
    'torchserve.tar.gz': tarGzOf(under('doubler', files)),
    'sagemaker.tgz': tarGzOf(under('.', files)),
    'wrapped.tar.gz': tarGzOf({ 'inner.mar': zipOf(files), 'README.txt': '' }),
    'misnamed.mar': tarGzOf(files),
    'misnamed.onnx': zipOf(files),
  }
  const { open, scratchFolders, stored } = setUp(t, under('store', archives))
  for (const url of Object.keys(archives)) {
    const model = await open(url)
    t.hasStrict(model, { url, name: 'doubler', version: '2.0', runtime: 'python', handler: 'h.js' })
    t.equal(model.modelFile, join(model.directory, 'net.onnx'))
    t.equal(readFileSync(model.configFile, 'utf8'), 'a: 1')
    await Promise.all([model.release(), model.release()])
    t.strictSame(scratchFolders(), [])
  }
  t.equal(stored().length, Object.keys(archives).length)
})

t.test('uses a folder and a bare ONNX file in place', async (t) => {
  const { open, root, scratchFolders } = setUp(t, {
    ...under('store/folder/top', archiveFiles()),
    'store/net.v2.onnx': doubler('net.bin'),
    'store/net.bin': doublerData,
    'store/model-config.yaml': '',
  })
  const folder = await open('folder')
  t.equal(folder.directory, join(root, 'store/folder/top'))
  const bare = await open('net.v2.onnx')
  t.hasStrict(bare, { name: 'net.v2', version: '1.0', handler: undefined })
  t.equal(bare.configFile, join(root, 'store/model-config.yaml'))
  t.strictSame(scratchFolders(), [])
  await Promise.all([folder.release(), bare.release()])
  t.ok(existsSync(folder.modelFile) && existsSync(bare.modelFile))
})

t.test('goes by convention where the manifest does not say', async (t) => {
  const onnx = doubler()
  const { open, logs } = setUp(t, {
    'store/only.mar': zipOf({ 'net.onnx': onnx, 'model-config.yaml': '' }),
    ...under('store/usual', { 'onnx/model.onnx': onnx, 'onnx/small.onnx': onnx, 'a.txt': '' }),
    ...under('store/several', { 'a.onnx': onnx, 'b.onnx': onnx }),
    ...under('store/unnamed', archiveFiles({ serializedFile: undefined })),
    'store/unnamed/model-config.yaml': '',
    'store/code/MAR-INF/MANIFEST.json': { model: { modelName: 'code', handler: 'h.js' } },
    ...under('store/short', { 'a.onnx': onnx, 'model-config.yml': '' }),
    ...under('store/below', { 'onnx/model.onnx': onnx, 'onnx/model_config.yaml': '', 'a.txt': '' }),
    ...under('store/above', { 'onnx/a.onnx': onnx, 'model-config.yaml': '' }),
    ...under('store/two', { 'a.onnx': onnx, 'model-config.yml': '', 'model-config.yaml': '' }),
    ...under('store/python', {
      ...archiveFiles({ handler: 'h.py' }),
      'h.py': '',
      'model-config.yaml': '',
    }),
    'store/torch/model.pt': '',
    ...under('store/eager', { ...archiveFiles({ serializedFile: 'w.pt' }), 'w.pt': 'pickle' }),
    'store/lost.mar': zipOf(archiveFiles({ serializedFile: 'other.onnx' })),
  })
  t.match(await open('only.mar'), { name: 'only', modelFile: /net\.onnx$/, configFile: /\.yaml$/ })
  t.match(await open('usual'), { name: 'usual', modelFile: /onnx\/model\.onnx$/ })
  t.match((await failureOf(open('several'))).message, 'several ONNX files: a.onnx, b.onnx')
  t.strictSame(logs, [])

  const unnamed = await open('unnamed')
  t.match(unnamed.modelFile, /net\.onnx$/)
  t.match(unnamed.configFile, /unnamed.model-config\.yaml$/)
  t.match((await open('short')).configFile, /short.model-config\.yml$/)
  t.match((await open('above/onnx/a.onnx')).configFile, /above.model-config\.yaml$/)
  t.match((await open('below')).configFile, /onnx.model_config\.yaml$/)
  t.match((await failureOf(open('two'))).message, 'model-config.yaml and model-config.yml')
  t.equal((await open('python')).configFile, undefined)
  t.match(logs, [/model-config\.yaml in python is left to the Python handler/])

  t.equal((await open('code')).modelFile, undefined)
  t.match((await open('eager')).modelFile, /w\.pt$/)
  t.match(await failureOf(open('torch')), { message: /no ONNX file/, detail: /Export/ })
  t.equal((await open('torch', { hasHandler: true })).modelFile, undefined)
  t.match((await failureOf(open('lost.mar'))).message, 'other.onnx is missing from lost.mar')
})

t.test('external data must be there, in the folder of the model', async (t) => {
  const { open, scratchFolders } = setUp(t, {
    'store/lost.mar': zipOf({ 'model.onnx': doubler('w.bin') }),
    'store/escapes.onnx': doubler('../w.bin'),
    'w.bin': doublerData,
  })
  t.match((await failureOf(open('lost.mar'))).message, 'in w.bin, which is missing')
  t.match((await failureOf(open('escapes.onnx'))).message, 'outside its folder: "../w.bin"')
  t.strictSame(scratchFolders(), [])
})

t.test("stages a snapshot of Python's hub cache, whose files are links", async (t) => {
  const repo = 'models--org--tiny'
  const { open, root } = setUp(t, under(`${repo}/blobs`, { a: doubler('w.bin'), b: doublerData }))
  const snapshot = join(root, repo, 'snapshots/0123')
  mkdirSync(snapshot, { recursive: true })
  symlinkSync('../../blobs/a', join(snapshot, 'model.onnx'))
  symlinkSync('../../blobs/b', join(snapshot, 'w.bin'))
  const model = await open(snapshot)
  t.equal(model.name, 'tiny')
  t.ok(lstatSync(join(model.directory, 'w.bin')).isFile())
  await model.release()
  t.strictSame(readFileSync(join(snapshot, 'w.bin')), Buffer.from(doublerData))
})

t.test("lays extra files beside the model, and leaves the user's alone", async (t) => {
  const { open, root, scratchFolders } = setUp(t, {
    ...under('store/own', { 'net.onnx': doubler('w.bin'), 'w.bin': doublerData, 'a/b.txt': '' }),
    'store/own/labels.json': 'old',
    ...under('store/pooled', {
      'net.onnx': doubler(),
      'modules.json': '',
      '1_Pooling/config.json': '',
      'model-config.yml': '',
      'key_file.json': '',
    }),
    ...under('extra', { 'labels.json': 'new', 'model-config.yaml': '' }),
  })
  const before = readTree(join(root, 'store'))
  const bare = await open('own/net.onnx', { extraFiles: [join(root, 'extra/labels.json')] })
  t.strictSame(namesIn(bare.directory), ['labels.json', 'net.onnx', 'w.bin'])
  t.equal(bare.modelFile, join(bare.directory, 'net.onnx'))

  const folder = await open('own', { extraFiles: [join(root, 'extra')] })
  t.equal(
    namesIn(folder.directory).join(' '),
    'a/b.txt labels.json model-config.yaml net.onnx w.bin',
  )
  t.equal(readFileSync(join(folder.directory, 'labels.json'), 'utf8'), 'new')
  t.equal(folder.configFile, join(folder.directory, 'model-config.yaml'))

  const pooled = await open('pooled/net.onnx', { extraFiles: [join(root, 'extra/labels.json')] })
  t.equal(
    namesIn(pooled.directory).join(' '),
    '1_Pooling/config.json labels.json model-config.yml modules.json net.onnx',
  )
  t.equal(pooled.configFile, join(pooled.directory, 'model-config.yml'))
  for (const [source, name] of [
    ['own', 'labels.json'],
    ['pooled/net.onnx', 'model-config.yml'],
  ]) {
    const shared = open(source, { extraFiles: [join(root, 'extra')], sharesFlags: true })
    t.match((await failureOf(shared)).message, `would replace the ${name} that ${source} has`)
  }

  await Promise.all([bare.release(), folder.release(), pooled.release()])
  t.strictSame(readTree(join(root, 'store')), before)
  t.strictSame(scratchFolders(), [])
  t.equal((await failureOf(open('own', { extraFiles: ['absent.json'] }))).code, 'USAGE')
})

t.test("infers a Hugging Face folder's handler", async (t) => {
  const named = (architecture) => ({ architectures: [architecture] })
  const openWith = (config, files, options) => {
    const folder = { 'config.json': config, 'model.onnx': doubler(), ...files }
    return setUp(t, under('store/m', folder)).open('m', options)
  }
  const modules = { 'modules.json': [] }
  const tokenizer = { 'tokenizer.json': {} }
  for (const [config, files, handler] of [
    [named('BertModel'), tokenizer, 'text_embedding'],
    [named('MPNetForMaskedLM'), modules, 'text_embedding'],
    [named('BertForSequenceClassification'), modules, 'text_classifier'],
    [named('ResNetForImageClassification'), {}, 'image_classifier'],
    [{ architecture: 'resnet18', pretrained_cfg: {} }, {}, 'image_classifier'],
    [named('GPT2LMHeadModel'), tokenizer, 'text_generation'],
    [{ threshold: 0.5 }, {}, undefined],
  ]) {
    t.equal((await openWith(config, files)).handler, handler)
  }
  const unknown = [named('BertForNoSuchTask'), tokenizer]
  t.match(await failureOf(openWith(...unknown)), { message: /ForNoSuchTask/, detail: /--handler/ })
  t.equal((await openWith(...unknown, { hasHandler: true })).handler, undefined)
  t.match((await failureOf(openWith('{', {}))).message, /config\.json cannot be read/)
})

t.test('the operator may name any path, and the store comes first', async (t) => {
  const { open, root } = setUp(t, {
    'store/m.mar': zipOf(archiveFiles({ modelName: 'stored' })),
    'work/m.mar': zipOf(archiveFiles({ modelName: 'here' })),
    'above.mar': mar,
  })
  process.chdir(join(root, 'work'))
  try {
    t.equal((await open('m.mar')).name, 'stored')
    t.equal((await open('./m.mar')).name, 'here')
    t.equal((await open('../above.mar')).name, 'doubler')
    t.equal((await open(join(root, 'above.mar'))).name, 'doubler')
    t.match((await failureOf(open('org/name'))).detail, 'write hf://org/name')
  } finally {
    process.chdir(projectRoot)
  }
})

t.test('a client of the API is held to the store', async (t) => {
  const { register, root } = setUp(t, {
    'store/doubler.mar': mar,
    ...under('store-2/private', archiveFiles()),
  })
  t.equal((await register('doubler.mar')).name, 'doubler')
  t.equal((await register('/any/folder/doubler.mar')).name, 'doubler')

  const outside = join(root, 'store-2/private')
  const climbing = relative(join(root, 'store'), outside)
  for (const [url, message, detail = /./] of [
    ['', 'empty url'],
    [climbing, `Relative path is not allowed in url: ${climbing}`],
    [outside, `Model not found at: ${outside}`],
    ['.', 'Model not found at: .'],
    ['a\0b', 'Model not found at: a\0b'],
    ['dobler.mar', 'Model not found at: dobler.mar', /Did you mean doubler\.mar\?/],
    ['doubler', 'Model not found at: doubler', /Did you mean doubler\.mar\?/],
    ['gs://b/m.mar', 'Model not found at: gs://b/m.mar', /gs:.. URLs are not supported/],
  ]) {
    t.match(await failureOf(register(url)), { code: 'MODEL_NOT_FOUND', message, detail })
  }
  const storeless = setUp(t, {}, { modelStore: undefined })
  t.equal(
    (await failureOf(storeless.register('m.mar'))).message,
    'Model store has not been configured.',
  )
  t.strictSame(await storeless.sources.listStore(), [])
})

t.test('half an archive says so, and leaves nothing', async (t) => {
  const { open, register, scratchFolders } = setUp(t, { 'store/half.mar': mar.subarray(0, 200) })
  t.match(await failureOf(open('half.mar')), { code: 'INVALID_MODEL', detail: /truncated/ })
  t.match(await failureOf(register('half.mar')), {
    code: 'INTERNAL',
    message: 'Failed to save model: half.mar',
    detail: /truncated/,
  })
  t.strictSame(scratchFolders(), [])
})

t.test('a .mar that is no archive is an invalid model, as in TorchServe', async (t) => {
  const { register } = setUp(t, { 'store/words.mar': 'only words' })
  t.match(await failureOf(register('words.mar')), {
    code: 'INVALID_MODEL',
    message: 'Model name is not defined.',
    detail: /neither a zip nor a tar/,
  })
})

t.test('a file URL is copied into the store, unless it is there already', async (t) => {
  const files = { 'my models/a.mar': mar, 'store/b.mar': mar, 'private/c.mar': mar }
  const allowedUrls = [/^file:\/\/.*\/(my models|store)\/.*$/i]
  const { register, root, stored } = setUp(t, files, { allowedUrls })
  const urlOf = (name) => pathToFileURL(join(root, name)).href
  const models = [await register(urlOf('my models/a.mar')), await register(urlOf('store/b.mar'))]
  t.strictSame(stored(), ['a.mar', 'b.mar'])
  await Promise.all(models.map((model) => model.release()))
  t.strictSame(stored(), ['b.mar'])
  t.ok(existsSync(join(root, 'my models/a.mar')))

  t.match((await failureOf(register(urlOf('private/c.mar')))).message, 'does not match any allowed')
  for (const dots of ['..', '%2e%2E', '.\t.']) {
    const failure = await failureOf(register(`${urlOf('store')}/${dots}/private/c.mar`))
    t.match(failure.message, /Relative path is not allowed|does not match any allowed/)
  }
  t.equal((await failureOf(register(urlOf('store/absent.mar')))).code, 'DOWNLOAD_FAILED')
})

t.test('lists the models in the store', async (t) => {
  const names = ['a.mar', 'b.model', 'c.tar.gz', 'd.tgz', 'e.onnx']
  const others = ['f/model.onnx', 'e.onnx_data', 'notes.txt', '.hidden/x', '._a.mar']
  const files = Object.fromEntries([...others, ...names].map((name) => [name, '']))
  t.strictSame(await setUp(t, under('store', files)).sources.listStore(), [...names, 'f'])
})

t.test('a local model loads no archive or HTTP library', async (t) => {
  const hooks = `const unseen = new Set(['undici', 'tar', 'yauzl', 'yazl'])
  export function resolve(name, context, next) {
    if (unseen.delete(name)) console.log(name)
    return next(name, context)
  }`
  const script = `
    import { register } from 'node:module'
    register('./hooks.mjs', import.meta.url)
    await import('${pathToFileURL(join(projectRoot, 'dist/src/cli/archive.js'))}')
    const { createModelSources } = await import(
      '${pathToFileURL(join(projectRoot, 'dist/src/artifacts/sources/sources.js'))}')
    const sources = createModelSources({ scratch: { makeFolder: async () => 'unpacked' } })
    await sources.open(process.argv[2], { namedBy: 'operator' })`
  const files = { 'hooks.mjs': hooks, 'open.mjs': script, 'm.onnx': doubler(), 'm.mar': mar }
  const { root } = setUp(t, { ...files, ...under('folder', archiveFiles()) })
  const options = { cwd: root, env: { ...process.env, NODE_OPTIONS: '' }, encoding: 'utf8' }
  const loadedBy = (source) => execFileSync(process.execPath, ['open.mjs', source], options).trim()
  t.strictSame(['m.onnx', 'folder', 'm.mar'].map(loadedBy), ['', '', 'yauzl'])
})
