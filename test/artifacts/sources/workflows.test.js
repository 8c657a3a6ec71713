import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import t from 'tap'
import { createWorkflowSources } from '../../../dist/src/artifacts/sources/sources.js'
import { ScratchSpace } from '../../../dist/src/base/system/scratch.js'
import { under, zipOf } from '../../support/archives.js'
import { writeFiles } from '../../support/files.js'
import { archiveFiles, doubler, failureOf, setUp } from '../../support/sources.js'
import { webHost } from '../../support/web-host.js'

const spec = 'models:\n  detect: { url: m.mar }\ndag:\n  prepare: [detect]\n'
const handler = 'export function prepare() {}\nthrow new Error("It must not be run")'
const folderFiles = { 'workflow.yaml': spec, 'handler.js': handler }

function warFiles(fields = {}) {
  const workflow = { workflowName: 'pets', specFile: 's.yaml', handler: 'h.mjs', ...fields }
  return { 'WAR-INF/MANIFEST.json': { workflow }, 's.yaml': spec, 'h.mjs': handler }
}
const war = zipOf(warFiles())
const mar = zipOf(archiveFiles())

/** As `setUp`, with the same folder as the workflow store. `models` are the model sources. */
function setUpWorkflows(t, files, changes = {}) {
  const base = setUp(t, files)
  const workflowStore = join(base.root, 'store')
  const sources = createWorkflowSources({
    workflowStore,
    allowedUrls: [/./],
    scratch: new ScratchSpace(join(base.root, 'state')),
    logger: console,
    env: {},
    onProgress() {},
    ...changes,
  })
  const openAs = (namedBy) => (url, options) => sources.open(url, { namedBy, ...options })
  return {
    ...base,
    models: base.sources,
    sources,
    open: openAs('operator'),
    register: openAs('api'),
  }
}

t.test("a handler may have any ending that a model's may", async (t) => {
  for (const ending of ['js', 'mjs', 'cjs', 'ts', 'mts', 'cts']) {
    const files = { 'workflow.yaml': spec, [`handler.${ending}`]: handler }
    const { handlerFile } = await setUpWorkflows(t, under('store/w', files)).open('w')
    t.ok(handlerFile.endsWith(`handler.${ending}`), ending)
  }
})

t.test('each form opens, and one folder can be both stores', async (t) => {
  const utf16 = (text) => Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le')
  const { register, sources, models, scratchFolders } = setUpWorkflows(t, {
    'store/a.war': war,
    ...under('store/b', warFiles()),
    ...under('store/c', folderFiles),
    'store/d.war': zipOf(under('top', folderFiles)),
    ...under('store/e', { 'workflow.yml': utf16(spec), 'handler.ts': utf16(handler) }),
    'store/m.mar': mar,
    ...under('store/n', { ...archiveFiles(), 'workflow.yaml': '' }),
  })
  const expected = { 'a.war': 'pets', b: 'pets', c: 'c', 'd.war': 'd', e: 'e' }
  t.strictSame(await sources.listStore(), Object.keys(expected))
  t.strictSame(await models.listStore(), ['m.mar', 'n'])
  for (const [url, name] of Object.entries(expected)) {
    const workflow = await register(url)
    t.hasStrict(workflow, { url, name, storedAs: undefined })
    t.strictSame(workflow.spec.dag, [['prepare', ['detect']]])
    t.ok(workflow.handlerFile.startsWith(workflow.directory))
    await workflow.release()
  }
  t.strictSame(scratchFolders(), [])
  t.strictSame(await sources.listStore(), Object.keys(expected))
})

t.test('the digest follows the spec and the handler', async (t) => {
  const { open, root } = setUpWorkflows(t, { 'store/a.war': war, ...under('w', folderFiles) })
  const digest = async () => (await open(join(root, 'w'))).digest
  const first = await digest()
  t.equal((await open('a.war')).digest, first)
  writeFiles(root, { 'w/handler.js': `${handler};` })
  const second = await digest()
  writeFiles(root, { 'w/workflow.yaml': `${spec}#` })
  t.equal(new Set([first, second, await digest()]).size, 3)
})

t.test('function nodes are checked against the exports', async (t) => {
  const { open, root } = setUpWorkflows(t)
  let count = 0
  const openWith = (files) =>
    open(writeFiles(join(root, `w${count++}`), { 'workflow.yaml': spec, ...files }))
  const commonJs = 'exports["pre" + "pare"] = () => {}'
  for (const files of [
    { 'handler.ts': 'export const prepare = (x: number) => x' },
    { 'handler.mjs': 'export * from "./lib/a.js"', 'lib/a.js': handler },
    { 'handler.mjs': 'export * from "./a.cjs"', 'a.cjs': commonJs },
    { 'handler.mjs': 'export * from "some-package"' },
    { 'handler.js': 'import x from "some-package"; export { x as prepare }' },
    { 'handler.js': commonJs },
    { 'handler.py': 'prepare: Callable = make()' },
    { 'handler.py': 'if fast:\n    prepare = quick' },
    { 'handler.py': 'first, prepare = make()' },
    { 'handler.py': 'from steps import first, \\\n    prepare' },
    { 'handler.py': 'try:\n    from steps import prepare\nexcept ImportError: raise' },
    { 'handler.py': 'try:\n    from steps import *\nexcept ImportError: raise' },
    { 'handler.js': 'export default { prepare() {} }', 'handler.py': '' },
  ]) {
    t.match((await openWith(files)).handlerFile, Object.keys(files)[0], Object.values(files)[0])
  }

  const misspelt = spec.replace('[detect]', '[detekt]')
  for (const [files, expected] of [
    [{ 'handler.js': 'export function prepar() {}' }, /^workflow.yaml:4: .*prepare.*mean prepar\?/],
    [{ 'handler.js': 'function prepare() {}' }, /nor a function in handler.js/],
    [{ 'handler.ts': 'export type prepare = 1' }, /nor a function in handler.ts/],
    [{ 'handler.js': 'export * from "./a.js"', 'a.js': 'export const b = 1' }, /nor a function/],
    [{ 'handler.js': handler, 'workflow.yaml': misspelt }, /:4: .*detekt.*mean detect\?/],
    [{}, /^workflow.yaml:4: .*no handler file/],
    [{ 'handler.js': '\nexport function (' }, /does not compile handler.js:2: /],
    [{ 'handler.js': handler, 'handler.ts': handler }, /handler.js and handler.ts/],
    [{ 'handler.py': 'def other(data, context): pass' }, /:4: .*nor a function in handler.py/],
  ]) {
    const { code, message, detail } = await failureOf(openWith(files))
    t.equal(code, 'INVALID_WORKFLOW')
    t.match(`${message} ${detail}`, expected)
  }

  const onlyModels = { 'workflow.yaml': spec.replace('prepare: [detect]', 'detect:') }
  for (const files of [{}, { 'handler.py': '' }, { 'handler.js': '(' }]) {
    t.equal((await openWith({ ...onlyModels, ...files })).handlerFile, undefined)
  }
})

t.test('the API is held to the store and to allowed_urls, before any fetch', async (t) => {
  const host = await webHost(t, { '/a.war': war })
  const files = { 'store/pets.war': war, 'outside.war': war }
  const { open, register, root } = setUpWorkflows(t, files, { allowedUrls: [/^hf:/] })
  const outside = join(root, 'outside.war')
  for (const [url, message, detail = /./] of [
    ['pet.war', 'Workflow not found in workflow store: pet.war', /Did you mean pets.war\?/],
    [outside, `Workflow not found in workflow store: ${outside}`],
    ['../outside.war', 'Relative path is not allowed in url: ../outside.war'],
    [`${host.url}/x/../a.war`, 'Relative path is not allowed in url: '],
    [`${host.url}/a.war`, `Given URL ${host.url}/a.war does not match any allowed URL(s)`],
    ['hf://org/name', 'Workflow not found', /hf:\/\/ URLs are not supported/],
  ]) {
    t.match(await failureOf(register(url)), { code: 'WORKFLOW_NOT_FOUND', message, detail }, url)
  }
  t.strictSame(host.requests, [])
  t.equal((await open(outside)).name, 'pets', 'the operator is not')

  const storeless = setUpWorkflows(t, {}, { workflowStore: undefined })
  t.match(await failureOf(storeless.register('a.war')), { detail: '--workflow-store' })
  t.strictSame(await storeless.sources.listStore(), [])
})

t.test('a bad archive leaves nothing behind', async (t) => {
  const host = await webHost(t)
  const { register, stored, scratchFolders } = setUpWorkflows(t)
  const manifest = (content) => zipOf({ 'WAR-INF/MANIFEST.json': content })
  for (const [content, message, detail = /./] of [
    ['text', 'Cannot unpack a.war', /ortserve archive-workflow/],
    [zipOf({ '../x': '' }), 'Cannot unpack a.war'],
    [mar, 'holds no WAR-INF/MANIFEST.json', /It is a model/],
    [manifest('{'), 'Failed to parse signature.json.'],
    [manifest({}), 'Missing Workflow entry in manifest file.'],
    [manifest({ ortserveFormat: 2 }), 'needs a newer ortserve'],
    [zipOf(warFiles({ workflowName: '' })), 'Workflow name is not defined.'],
    [zipOf(warFiles({ specFile: null })), 'Workflow spec file is not defined.'],
    [zipOf(warFiles({ specFile: '../s.yaml' })), 'specFile is outside the archive'],
    [zipOf(warFiles({ handler: '/h.mjs' })), 'handler is outside the archive'],
    [zipOf(warFiles({ specFile: 'other.yaml' })), 'other.yaml is missing'],
    [zipOf(warFiles({ handler: 'other.js' })), 'other.js is missing'],
    [zipOf({ ...warFiles(), 's.yaml': 'dag: [' }), 'Failed to parse yaml.', /^s.yaml:1: /],
    [zipOf({ ...warFiles(), 's.yaml': '#'.repeat(2 ** 19 + 1) }), 'yaml', /larger than 512 KiB/],
  ]) {
    host.routes['/a.war'] = content
    const failure = await failureOf(register(`${host.url}/a.war`))
    t.match(failure, { code: 'INVALID_WORKFLOW', message, detail }, message)
  }
  t.strictSame([stored(), scratchFolders()], [[], []])
})

t.test("the API's download is stored, and a replacement leaves it alone", async (t) => {
  const host = await webHost(t, { '/a.war': war })
  const { open, register, stored, root } = setUpWorkflows(t, { 'a.war': war })
  for (const url of [`${host.url}/a.war`, pathToFileURL(join(root, 'a.war')).href]) {
    t.equal((await open(url)).storedAs, undefined)
    const first = await register(url)
    t.equal(first.storedAs, 'a.war')
    t.match(await failureOf(register(url)), { message: /^a.war$/, detail: /workflow store has/ })
    const second = await register(url, { isReplacement: true })
    t.match(second.storedAs, /^\w{8}-a\.war$/)
    await second.release()
    t.strictSame(stored(), ['a.war'])
    await first.release()
    t.strictSame(stored(), [])
  }
})

for (const [kind, name, content] of [
  ['workflow', 'a.war', war],
  ['model', 'a.mar', mar],
]) {
  t.test(`a stored ${kind} is opened again without a download`, async (t) => {
    const host = await webHost(t, { [`/${name}`]: content })
    const { register, stored, root } = kind === 'model' ? setUp(t) : setUpWorkflows(t)
    const url = `${host.url}/${name}`
    const first = await register(url)
    await first.release({ keepDownload: true })
    const restore = () => register(url, { storedAs: first.storedAs })

    const second = await restore()
    t.hasStrict(second, { url, storedAs: name })
    t.equal(host.requests.length, 1)
    await second.release()
    t.strictSame(stored(), [])

    t.equal((await restore()).storedAs, name, 'if it is gone, it is fetched and stored anew')
    t.equal(host.requests.length, 2)
    writeFiles(root, { [`store/${name}`]: 'damaged' })
    await failureOf(restore())
    t.strictSame(stored(), [name], 'a failure to open it does not delete it')
  })
}

t.test("a node's model is looked for beside its workflow first", async (t) => {
  const host = await webHost(t, { '/web.mar': mar })
  const files = {
    'w/m.mar': zipOf(archiveFiles({ modelName: 'beside' })),
    'w/nets/bare.onnx': doubler(),
    'store/m.mar': mar,
    'outside.mar': mar,
  }
  const { open, register, stored, root } = setUp(t, files)
  const options = { workflowFolder: join(root, 'w') }
  t.equal((await register('m.mar', options)).name, 'beside')
  t.equal((await open('m.mar', options)).name, 'beside')
  t.equal(
    (await setUp(t, {}, { modelStore: undefined }).register('nets/bare.onnx', options)).name,
    'bare',
  )
  t.match(await failureOf(register('m', options)), { detail: /workflow's own files.*mean m.mar/ })
  for (const url of ['../outside.mar', join(root, 'outside.mar')]) {
    t.hasStrict(await failureOf(register(url, options)), { code: 'MODEL_NOT_FOUND' })
    t.equal((await open(url, options)).name, 'doubler')
  }
  rmSync(join(root, 'w/m.mar'))
  t.equal((await register('m.mar', options)).name, 'doubler')

  const url = `${host.url}/web.mar`
  const twins = await Promise.all([register(url, options), register(url, options)])
  t.strictSame(
    twins.map(({ storedAs }) => storedAs),
    [undefined, undefined],
  )
  t.strictSame(stored(), ['m.mar'])
})
