import { cpSync, readdirSync, rmSync, truncateSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { encodeModel } from '../../../dist/src/artifacts/onnx/encode.js'
import { parseHubReference } from '../../../dist/src/artifacts/sources/hub/hub-source.js'
import { readTree, under } from '../../support/archives.js'
import { projectRoot, tempFolder } from '../../support/files.js'
import { doubler, doublerData, failureOf, setUp } from '../../support/sources.js'
import { hubHost, respondWith } from '../../support/web-host.js'

const pooling = {
  '1_Pooling/config.json': { pooling_mode_cls_token: true },
  '2_Dense/config.json': { out_features: 4 },
  'config_sentence_transformers.json': { default_prompt_name: null },
  'modules.json': [{ path: '1_Pooling' }],
  'sentence_bert_config.json': { max_seq_length: 256 },
}
const embedder = (files, fields) => ({
  task: 'feature-extraction',
  files: {
    'config.json': { architectures: ['BertModel'] },
    'onnx/model.onnx': doubler(),
    'tokenizer.json': {},
    ...files,
  },
  ...fields,
})
const namesIn = (folder) => Object.keys(readTree(folder)).sort()

async function withHub(t, repos, env) {
  const hub = await hubHost(t, repos)
  const home = tempFolder(t)
  const start = (more) => setUp(t, {}, { env: { HF_ENDPOINT: hub.url, HF_HOME: home, ...more } })
  return { hub, home, start, ...start(env) }
}

t.test('reads the forms of hf://', async (t) => {
  for (const [rest, revision, file] of [
    ['', 'main', undefined],
    ['@v1.0', 'v1.0', undefined],
    ['@refs/pr/1', 'refs/pr/1', undefined],
    ['@team/branch', 'team/branch', undefined],
    ['/onnx/q.onnx', 'main', 'onnx/q.onnx'],
    ['@v1/onnx/q.onnx', 'v1', 'onnx/q.onnx'],
    ['@refs/pr/1/onnx/q.onnx', 'refs/pr/1', 'onnx/q.onnx'],
    ['@team%2Fbranch/q.onnx', 'team/branch', 'q.onnx'],
  ]) {
    t.strictSame(parseHubReference(`hf://org/name${rest}`), { repo: 'org/name', revision, file })
  }
  for (const bad of [
    '',
    '..',
    'org/..',
    'org/name@',
    'org/name@..',
    'org/name/x',
    'o/n/../q.onnx',
  ]) {
    t.throws(() => parseHubReference(`hf://${bad}`), { detail: /hf:\/\/ORG\/NAME/ }, bad)
  }
})

t.test('downloads only what it needs, and only once', async (t) => {
  const unwanted = ['model.safetensors', 'onnx/model_q.onnx', 'x/model-config.yaml', 'handler.js']
  const files = {
    ...pooling,
    ...Object.fromEntries([...unwanted, '../x_Pooling/config.json'].map((name) => [name, 'x'])),
    'onnx/model.onnx': doubler('model.onnx_data'),
    'onnx/model.onnx_data': doublerData,
    'model-config.yaml': 'handler: {pooling: max}',
  }
  const { hub, home, open, start } = await withHub(t, { 'org/tiny': embedder(files) })
  const model = await open('hf://org/tiny')
  const directory = join(home, 'ortserve/v1/models/org/tiny', hub.commitOf('org/tiny'))
  t.hasStrict(model, { name: 'tiny', version: '1.0', handler: 'text_embedding', directory })
  t.equal(model.modelFile, join(directory, 'onnx/model.onnx'))
  const needed = ['config.json', 'onnx/model.onnx', 'onnx/model.onnx_data', 'tokenizer.json']
  t.equal(model.configFile, join(directory, 'model-config.yaml'))
  t.strictSame(
    hub.downloads().sort(),
    [...needed, 'model-config.yaml', ...Object.keys(pooling)].sort(),
  )
  t.strictSame(namesIn(directory), hub.downloads().sort())
  await model.release()

  hub.requests.length = 0
  t.equal((await start().open('hf://org/tiny')).directory, directory)
  t.equal(hub.requests.length, 1, 'a second start only asks for the commit')

  truncateSync(model.modelFile, 5)
  await open('hf://org/tiny')
  t.strictSame(hub.downloads(), ['onnx/model.onnx'], 'a damaged file is fetched again')
})

t.test('follows a revision as it moves, and serves from the cache without the hub', async (t) => {
  const repos = { 'org/tiny': embedder() }
  const { hub, open, start, logs, waits } = await withHub(t, repos)
  const pinned = `hf://org/tiny@${hub.commitOf('org/tiny')}`
  const old = await open(pinned)
  await open('hf://org/tiny')
  repos['org/tiny'] = embedder({ 'tokenizer.json': { changed: true } })
  const { directory } = await open('hf://org/tiny')
  t.not(directory, old.directory)

  hub.requests.length = 0
  const offline = start({ HF_HUB_OFFLINE: '1' })
  t.equal((await offline.open('hf://org/tiny')).directory, directory)
  t.match((await failureOf(offline.open('hf://org/other'))).detail, /HF_HUB_OFFLINE/)
  t.equal((await open(pinned)).directory, old.directory)
  t.equal((await offline.open(`hf://org/tiny@${hub.commitOf('org/tiny')}`)).directory, directory)
  t.equal((await start({ TRANSFORMERS_OFFLINE: 'yes' }).open('hf://org/tiny')).directory, directory)
  t.strictSame(hub.requests, [])

  for (const status of [401, 429]) {
    hub.routes['/api/models/org/tiny/revision/main'] = respondWith(status, { 'retry-after': '60' })
    t.equal((await open('hf://org/tiny')).directory, directory, `at once, after a ${status}`)
  }
  t.strictSame(waits, [])

  await hub.close()
  t.equal((await open('hf://org/tiny')).directory, directory)
  t.match(logs.at(-1), /from the cache/)
  t.equal((await failureOf(open('hf://org/other'))).code, 'DOWNLOAD_FAILED')
})

t.test('two servers can fill one cache at once', async (t) => {
  const { start, home } = await withHub(t, { 'org/tiny': embedder(pooling) })
  const [a, b] = await Promise.all([start(), start()].map(({ open }) => open('hf://org/tiny')))
  t.equal(a.directory, b.directory)
  t.strictSame(readTree(a.directory)['onnx/model.onnx'], Buffer.from(doubler()))
  t.strictSame(readdirSync(join(home, 'ortserve/v1/partial')), [])
})

t.test('clears away what a killed download left', async (t) => {
  const { open, home } = await withHub(t, { 'org/a': embedder(), 'org/b': embedder() })
  await open('hf://org/a')
  const partials = join(home, 'ortserve/v1/partial')
  for (const name of ['abandoned', 'running']) writeFileSync(join(partials, name), '')
  utimesSync(join(partials, 'abandoned'), 1, 1)
  await open('hf://org/b')
  t.strictSame(readdirSync(partials), ['running'])
})

t.test('keeps its cache where the environment says', async (t) => {
  const { start, home } = await withHub(t, { 'org/tiny': embedder() })
  const openWith = (env) => start({ HF_HOME: '', HOME: home, ...env }).open('hf://org/tiny')
  t.match((await openWith({})).directory, join(home, '.cache/ortserve/hub/v1/'))
  t.match((await openWith({ XDG_CACHE_HOME: home })).directory, join(home, 'ortserve/hub/v1/'))
  t.match((await openWith({ HF_HOME: '~/a/$B', B: 'b' })).directory, join(home, 'a/b/ortserve/v1/'))
  writeFileSync(join(home, 'file'), '')
  t.match((await failureOf(openWith({ HF_HOME: join(home, 'file') }))).detail, /Set HF_HOME/)
})

t.test('serves the revision and the file that the user picks', async (t) => {
  const files = { 'a.onnx': doubler(), 'b.onnx': doubler() }
  const repo = { task: 'text-classification', revisions: ['refs/pr/1'], files }
  const { open, hub } = await withHub(t, { 'org/two': repo })
  const source = 'hf://org/two@refs/pr/1'
  t.match(await failureOf(open(source)), {
    message: /a\.onnx, b\.onnx/,
    detail: `${source}/a.onnx`,
  })
  t.match((await failureOf(open(`${source}/c.onnx`))).detail, /are a\.onnx, b\.onnx/)
  t.match(await open(`${source}/b.onnx`), { name: 'two', modelFile: /b\.onnx$/ })
  t.strictSame(hub.downloads(), ['b.onnx'])
})

t.test('picks the handler by task, before it downloads any weights', async (t) => {
  const classifier = { 'config.json': { architectures: ['BertForSequenceClassification'] } }
  const { open, hub } = await withHub(t, {
    'org/masks': embedder({}, { task: 'fill-mask' }),
    'org/torch': { task: 'feature-extraction', files: { 'model.safetensors': 'x' } },
    'org/similar': embedder({}, { task: 'sentence-similarity' }),
    'org/untagged': embedder({}, { task: undefined }),
    'org/ranks': embedder(classifier, { task: 'text-ranking' }),
    'org/images': embedder({}, { task: 'image-classification' }),
    'org/torch-ranks': { task: 'text-ranking', files: classifier },
  })
  t.match(
    (await failureOf(open('hf://org/torch-ranks'))).detail,
    'Choose a repository that has either',
  )
  t.match(await failureOf(open('hf://org/masks')), { message: /fill-mask/, detail: /--handler/ })
  t.match((await failureOf(open('hf://org/torch'))).message, 'no config.json')
  t.strictSame(hub.cdn.requests, [])
  for (const [name, handler, options] of [
    ['masks', undefined, { hasHandler: true }],
    ['similar', 'text_embedding'],
    ['untagged', 'text_embedding'],
    ['ranks', 'cross_encoder'],
    ['images', 'image_classifier'],
  ]) {
    t.equal((await open(`hf://org/${name}`, options)).handler, handler)
  }
})

t.test("a conversion takes its base model's pooling", async (t) => {
  const pooled = encodeModel({
    inputs: [['x', 'float32', ['N', 4]]],
    outputs: [['sentence_embedding', 'float32', ['N', 4]]],
    nodes: [['Identity', ['x'], ['sentence_embedding']]],
  })
  const conversionOf = (base) => embedder({}, { tags: [`base_model:quantized:${base}`] })
  const { open, hub } = await withHub(t, {
    'org/base': { files: { ...pooling, 'config.json': { ofTheBase: true } } },
    'org/converted': conversionOf('org/base'),
    'org/gated': conversionOf('org/base'),
    'org/untagged': { ...conversionOf('org/base'), task: 'fill-mask' },
    'org/orphan': conversionOf('org/gone'),
    'org/pooled': embedder(
      { 'onnx/model.onnx': pooled },
      { tags: ['base_model:quantized:org/gone'] },
    ),
    'org/tuned': embedder({}, { tags: ['base_model:finetune:org/base'] }),
  })
  const own = Object.keys(embedder().files)
  const { directory } = await open('hf://org/converted')
  t.strictSame(namesIn(directory), [...own, ...Object.keys(pooling)].sort())
  t.match(String(readTree(directory)['config.json']), 'BertModel')
  t.strictSame(namesIn((await open('hf://org/tuned')).directory), own)
  const refusedBaseOf = async (name) => (await open(`hf://org/${name}`)).deniedBaseModel
  t.equal(await refusedBaseOf('orphan'), 'org/gone')
  t.equal(await refusedBaseOf('orphan'), 'org/gone', 'also when cached')
  t.equal(await refusedBaseOf('pooled'), undefined, 'its graph does the pooling')
  const untagged = await open('hf://org/untagged', { hasHandler: true })
  t.ok(namesIn(untagged.directory).includes('modules.json'), 'whatever its task')

  const basePath = '/api/models/org/base/revision/main'
  hub.routes[basePath] = respondWith(403)
  t.equal(await refusedBaseOf('gated'), 'org/base')
  delete hub.routes[basePath]
  t.equal(await refusedBaseOf('gated'), undefined, 'a rejection is not kept once it is lifted')

  rmSync(directory, { recursive: true })
  await open('hf://org/converted')
  t.ok(namesIn(directory).includes('modules.json'), 'also after its folder was deleted')

  hub.routes[basePath] = respondWith(400)
  await t.resolves(open('hf://org/converted'), 'the base is not asked again')
})

t.test('sends the token to the hub alone, and explains rejections', async (t) => {
  const env = { HF_TOKEN: 'hf_secret' }
  const { open, hub, start, logs, progress } = await withHub(t, { 'org/tiny': embedder() }, env)
  await open('hf://org/tiny')
  const tokensAt = ({ requests }) => [...new Set(requests.map((r) => r.headers.authorization))]
  t.strictSame([tokensAt(hub), tokensAt(hub.cdn)], [['Bearer hf_secret'], [undefined]])

  for (const [status, server, code, detail] of [
    [401, start(), 'MODEL_NOT_FOUND', /private or gated, set HF_TOKEN/],
    [401, { open }, 'DOWNLOAD_FAILED', /HF_TOKEN is valid/],
    [403, { open }, 'DOWNLOAD_FAILED', /accept its terms/],
    [404, { open }, 'MODEL_NOT_FOUND', /Check the name and the revision/],
    [200, { open }, 'DOWNLOAD_FAILED', /Check HF_ENDPOINT/],
  ]) {
    hub.routes['/api/models/org/closed/revision/main'] = respondWith(status)
    const failure = await failureOf(server.open('hf://org/closed'))
    t.match(failure, { code, detail })
    logs.push(failure)
  }
  t.notMatch(JSON.stringify([logs, progress]), 'secret')
})

t.test('finds the token where huggingface_hub does', async (t) => {
  const { hub, start } = await withHub(t, {})
  const HOME = tempFolder(t, {
    '.cache/huggingface/token': 'usual\n',
    'xdg/huggingface/token': 'xdg',
    'hf/token': ' home\r\n',
    mounted: 'mounted',
  })
  let env = { HOME, HF_HOME: '' }
  for (const [more, token] of [
    [{}, 'usual'],
    [{ XDG_CACHE_HOME: join(HOME, 'xdg') }, 'xdg'],
    [{ HF_HOME: '~/hf', HF_TOKEN: '' }, 'home'],
    [{ HF_TOKEN_PATH: '$HOME/mounted' }, 'mounted'],
    [{ HUGGING_FACE_HUB_TOKEN: 'older' }, 'older'],
    [{ HF_TOKEN: 'own' }, 'own'],
    [{ HF_HUB_DISABLE_IMPLICIT_TOKEN: '1' }, undefined],
  ]) {
    env = { ...env, ...more }
    await failureOf(start(env).open('hf://org/private'))
    t.equal(hub.requests.at(-1).headers.authorization, token && `Bearer ${token}`)
  }
})

t.test('follows the hub from a name with no organization', async (t) => {
  const repos = { 'org/tiny': embedder({ 'q.onnx': doubler() }, { earlierName: 'tiny' }) }
  const { open, start, hub } = await withHub(t, repos, { HF_TOKEN: 'own' })
  const forms = [
    ['', 'onnx/model.onnx'],
    ['@main', 'onnx/model.onnx'],
    ['@main/q.onnx', 'q.onnx'],
    ['/q.onnx', 'q.onnx'],
    ['/onnx/model.onnx', 'onnx/model.onnx'],
  ]
  const { directory } = await open('hf://org/tiny')
  for (const server of [{ open }, start({ HF_HUB_OFFLINE: '1' })]) {
    for (const [rest, file] of forms) {
      const { name, modelFile } = await server.open(`hf://tiny${rest}`)
      t.strictSame([name, modelFile], ['tiny', join(directory, file)], rest)
    }
  }
  t.ok(hub.requests.every(({ headers }) => headers.authorization === 'Bearer own'))
  t.equal((await failureOf(open('hf://absent/onnx/model.onnx'))).code, 'MODEL_NOT_FOUND')
})

t.test('brings what the handlers read, from the root or from beside the graph', async (t) => {
  const names = [
    ...Object.keys(pooling),
    ...['added_tokens', 'special_tokens_map', 'tokenizer', 'chat_template'].map(
      (it) => `${it}.json`,
    ),
    ...['generation', 'preprocessor', 'processor', 'tokenizer'].map((it) => `${it}_config.json`),
    'additional_chat_templates/tool_use.jinja',
    'chat_template.jinja',
    'sentence_xlm-roberta_config.json',
    '0_Transformer/sentence_bert_config.json',
    'config.json',
  ]
  const all = (from) =>
    Object.fromEntries(names.map((name) => [name, { from, architectures: ['BertModel'] }]))
  const graph = { 'model.onnx': doubler() }
  const rootPair = { 'config.json': all('root')['config.json'], 'modules.json': { from: 'root' } }
  const repos = {
    'org/root': { files: { ...all('root'), ...under('onnx', graph) } },
    'org/beside': { files: under('onnx', { ...all('beside'), ...graph }) },
    'org/mixed': { files: { ...rootPair, ...under('onnx', { ...all('beside'), ...graph }) } },
    'org/other': { files: { ...all('root'), ...under('small', { ...all('beside'), ...graph }) } },
  }
  const { open } = await withHub(t, repos)
  for (const [repo, { files }] of Object.entries(repos)) {
    const isFromRoot = (name) => repo === 'org/root' || (repo === 'org/mixed' && name in rootPair)
    const folder = tempFolder(t, { ...files, 'README.md': '' })
    const bare = repo === 'org/other' ? [] : [join(folder, 'onnx/model.onnx')]
    for (const source of [`hf://${repo}`, folder, ...bare]) {
      const { directory, handler } = await open(source)
      const tree = readTree(directory)
      t.strictSame(
        [handler, ...names.map((name) => JSON.parse(tree[name]).from)],
        [
          bare.includes(source) ? undefined : 'text_embedding',
          ...names.map((name) => (isFromRoot(name) ? 'root' : 'beside')),
        ],
        `${repo} as ${source}`,
      )
    }
  }
})

t.test('a cache of the first format opens offline, and is completed online', async (t) => {
  const repo = embedder({ 'added_tokens.json': { new: 7 } })
  const { hub, home, start, open } = await withHub(t, { 'org/tiny': repo })
  cpSync(join(projectRoot, 'test/artifacts/sources/data/hub-cache-1'), home, { recursive: true })
  const pinned = join(home, 'ortserve/v1/models/org/tiny', hub.commitOf('org/tiny'))
  const offline = start({ HF_HUB_OFFLINE: '1' })
  t.hasStrict(await offline.open('hf://org/tiny'), { directory: pinned, handler: 'text_embedding' })
  t.match(offline.logs, [/earlier version/])

  t.equal((await open('hf://org/tiny')).directory, pinned)
  t.strictSame(hub.downloads(), ['added_tokens.json'])
  await offline.open('hf://org/tiny')
  t.equal(offline.logs.length, 1)
})

t.test('caches no weights that arrive wrong or not at all', async (t) => {
  const { open, hub, home, start } = await withHub(t, { 'org/tiny': embedder() })
  hub.cdn.routes['/onnx/model.onnx'] = (_, response) => response.end(doubler().toReversed())
  t.match((await failureOf(open('hf://org/tiny'))).detail, /wrong SHA-256/)
  hub.cdn.routes['/onnx/model.onnx'] = (_, response) => response.write('x')
  const impatient = start({ HF_HUB_DOWNLOAD_TIMEOUT: '0.1' })
  t.match((await failureOf(impatient.open('hf://org/tiny'))).detail, /stopped responding/)
  t.notMatch(namesIn(home).join(), /onnx|partial|revisions/)
})

t.test('takes no code from the hub, even as a data file', async (t) => {
  const repo = (name, files) => embedder({ 'onnx/model.onnx': doubler(name), ...files })
  const { open, hub } = await withHub(t, {
    'org/code': repo('handler.js', { 'onnx/handler.js': 'x' }),
    'org/lost': repo('w.bin'),
  })
  t.match((await failureOf(open('hf://org/code'))).message, /handler\.js, which is no data file/)
  t.match((await failureOf(open('hf://org/lost'))).message, /onnx\/w\.bin, which is missing/)
  t.notMatch(hub.downloads().join(), 'handler.js')
})

t.test('allowed_urls covers hf://', async (t) => {
  const hub = await hubHost(t, { 'ours/tiny': embedder(), 'theirs/tiny': embedder() })
  const settings = { env: { HF_ENDPOINT: hub.url }, allowedUrls: [/^hf:\/\/ours\/.*$/i] }
  const { register, stored } = setUp(t, {}, settings)
  t.match((await failureOf(register('hf://theirs/tiny'))).message, /does not match any allowed/)
  t.equal((await register('hf://ours/tiny')).name, 'tiny')
  t.strictSame(stored(), [])
})
