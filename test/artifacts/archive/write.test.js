import { existsSync, linkSync, mkdtempSync, readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import t from 'tap'
import { unpack } from '../../../dist/src/artifacts/archive/unpack.js'
import { writeArchive } from '../../../dist/src/artifacts/archive/write.js'
import { readTree, under } from '../../support/archives.js'
import { tempFolder, writeFiles } from '../../support/files.js'
import { scaled } from '../../support/search.js'
import { doubler, doublerData, failureOf } from '../../support/sources.js'

const formats = ['default', 'zip-store', 'tgz', 'no-archive']
const scratch = tempFolder(t)

/** Makes a new working folder, as the paths in a request are relative to it. */
function workIn(files) {
  process.chdir(writeFiles(mkdtempSync(join(scratch, 'work-')), files))
}

function write(request, options) {
  return writeArchive(
    { modelName: 'm', version: '1.0', runtime: 'python', ...request },
    { format: 'default', exportPath: 'out', force: false, ...options },
  )
}

async function contentsOf(path) {
  let folder = path
  if (/\.(mar|gz)$/.test(path)) {
    folder = mkdtempSync(join(scratch, 'unpacked-'))
    await unpack(path, folder)
  }
  const tree = readTree(path.endsWith('.gz') ? join(folder, 'm') : folder)
  const { 'MAR-INF/MANIFEST.json': manifest, ...files } = tree
  return { model: JSON.parse(manifest).model, files, names: Object.keys(files).sort() }
}

for (const format of formats) {
  t.test(`${format} keeps folders and brings external data`, async (t) => {
    workIn({
      'weights/net.onnx': doubler('data/net.bin'),
      'weights/data/net.bin': doublerData,
      'weights/unrelated.bin': '',
      'code/handler.ts': 'export default {}',
      'settings.yaml': 'batchSize: 2',
      'extras/1_Pooling/config.json': '{}',
      'extras/.git/HEAD': '',
      'extras/__pycache__/x.pyc': '',
      'extras/key_file.json': '{}',
      'extras/1_Pooling/key_file.2.json': '{}',
      'labels/key_file.json': '{}',
      'labels/a.json': 'a',
      'labels/b.txt': 'b',
    })
    linkSync('labels/a.json', 'extras/hard.json')
    symlinkSync('../labels/b.txt', 'extras/soft.txt')
    symlinkSync('.', 'extras/loop')
    symlinkSync('key_file.json', 'extras/keys.json')
    const request = {
      serializedFile: 'weights/net.onnx',
      handler: 'code/handler.ts',
      configFile: 'settings.yaml',
      extraFiles: ['extras', 'l?bels/[!b].js*', 'labels/k*'],
    }
    const { model, files, names } = await contentsOf(await write(request, { format }))
    t.strictSame(model, {
      modelName: 'm',
      serializedFile: 'net.onnx',
      handler: 'handler.ts',
      modelVersion: '1.0',
      configFile: 'settings.yaml',
    })
    t.equal(
      names.join(' '),
      '1_Pooling/config.json a.json data/net.bin handler.ts hard.json net.onnx settings.yaml soft.txt',
    )
    t.strictSame([files['hard.json'], files['soft.txt']].map(String), ['a', 'b'])
  })

  t.test(`${format} returns any files unchanged`, async (t) => {
    const part = fc.constantFrom('a', 'b c', 'ü', '模型', 'long'.repeat(40))
    const name = fc.array(part, { minLength: 1, maxLength: 3 }).map((p) => `${p.join('/')}.bin`)
    const trees = fc.dictionary(name, fc.uint8Array({ maxLength: 1100, size: 'max' }), {
      minKeys: 1,
    })
    const property = fc.asyncProperty(trees, async (tree) => {
      workIn(under('extras', tree))
      const { files, names } = await contentsOf(await write({ extraFiles: ['extras'] }, { format }))
      const isSame = (file) => files[file].equals(tree[file])
      return names.join() === Object.keys(tree).sort().join() && names.every(isSame)
    })
    await t.resolves(fc.assert(property, { seed: 5, numRuns: scaled(4) }))
  })

  t.test(`${format} replaces only when forced, and only by a whole archive`, async (t) => {
    workIn({ 'a.txt': 'a' })
    const path = await write({ extraFiles: ['.'] }, { format })
    t.match(await failureOf(write({}, { format })), { code: 'CONFLICT', detail: /--force/ })

    const again = { version: '2.0', extraFiles: ['.'] }
    const stopped = write(again, { format, force: true, signal: AbortSignal.abort() })
    t.equal((await failureOf(stopped)).code, 'CANCELLED')
    t.equal((await contentsOf(path)).model.modelVersion, '1.0')

    const { model, names } = await contentsOf(await write(again, { format, force: true }))
    t.strictSame(
      [model.modelVersion, names],
      ['2.0', ['a.txt']],
      'and does not pack its own output',
    )
    t.equal(readdirSync('out').length, 1)
  })
}

t.test('records built-in handlers and copies the others', async (t) => {
  workIn({ 'src/mod.py': '', 'h.mjs': '' })
  for (const [handler, recorded, copied] of [
    [undefined, 'tensor', []],
    ['text_embedding', 'text_embedding', []],
    ['object_detector', 'object_detector', []],
    ['h.mjs', 'h.mjs', ['h.mjs']],
    ['src/mod', 'mod', ['mod.py']],
    ['src/mod:handle', 'mod:handle', ['mod.py']],
  ]) {
    const { model, names } = await contentsOf(await write({ handler }, { force: true }))
    t.strictSame([model.handler, names], [recorded, copied])
  }
})

t.test('rejects a bad request before it writes anything', async (t) => {
  workIn({ 'a/x': '1', 'b/x': '2', 'c/x/y': '3', 'net.onnx': doubler('net.bin') })
  for (const [request, code, message] of [
    [{ extraFiles: ['a', 'b'] }, 'USAGE', /Two files would both be named x/],
    [{ extraFiles: ['a'], configFile: 'b/x' }, 'USAGE', /Two files would both be named x/],
    [{ extraFiles: ['a', 'c'] }, 'USAGE', /A file and a folder would both be named x/],
    [{ extraFiles: ['*.json'] }, 'USAGE', /nothing found at \*\.json/],
    [{ modelName: '../m' }, 'USAGE', /not a valid name/],
    [{ version: ' ' }, 'USAGE', /--version is empty/],
    [{ handler: 'image_clasifier' }, 'USAGE', /--handler: there is no file/],
    [{ serializedFile: 'a' }, 'USAGE', /--serialized-file: there is no file at a/],
    [{ serializedFile: 'net.onnx' }, 'INVALID_MODEL', /net\.bin, which is missing/],
  ]) {
    t.match(await failureOf(write(request)), { code, message })
  }
  t.notOk(existsSync('out'))
  await t.resolves(write({ extraFiles: ['a', 'a/x'], configFile: 'a/x' }), 'one file, named twice')
})

t.test('--force spares a folder that is not an archive', async (t) => {
  workIn({ 'out/m/train.py': 'precious' })
  const failure = await failureOf(write({}, { format: 'no-archive', force: true }))
  t.match(failure.message, /is not an archive/)
  t.strictSame(readdirSync('out/m'), ['train.py'])
})

t.test('a key file that is named outright is rejected', async (t) => {
  workIn({ 'key_file.json': '{}' })
  symlinkSync('key_file.json', 'keys.yaml')
  for (const request of [{ extraFiles: ['./key_file.json'] }, { configFile: 'keys.yaml' }])
    await t.rejects(write(request), { code: 'USAGE', message: /a server's keys/ })
})
