// Files as editors, Finder, Explorer and git leave them.
import { readFileSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import t from 'tap'
import { parseModelsJson } from '../../../dist/src/base/config/models-json.js'
import { loadServerConfig } from '../../../dist/src/base/config/server-config.js'
import { tarGzOf, under, zipOf } from '../../support/archives.js'
import { serve } from '../../support/cli.js'
import { tempFolder } from '../../support/files.js'
import { archiveFiles, doubler, doublerData, failureOf, setUp } from '../../support/sources.js'

const utf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le')
const saves = {
  bom: (text) => `\ufeff${text}`,
  crlf: (text) => text.replaceAll('\n', '\r\n'),
  cr: (text) => text.replaceAll('\n', '\r'),
  utf16: (text) => utf16(text.replaceAll('\n', '\r\n')),
  utf16be: (text) => utf16(text).swap16(),
  spaced: (text) => text.replace(/([:=]) ?/g, ' $1\t ').replaceAll('\n', ' \t\n\n'),
  pasted: (text) => text.replaceAll(' ', '\u00a0'),
  quoted: (text) => text.replace(/(?<=[:=] ?)\d+/g, '"$&"'),
}
const row = { inputs: { x: [[1, 2, 3, 4]] } }
const doubled = { outputs: { y: [[2, 4, 6, 8]] } }

t.test('every text file reads the same, however it was saved', async (t) => {
  const names = Object.keys(saves)
  const config =
    `load_models=${names.map((name) => `${name}.mar`)}\nload_workflows=${names.map((name) => `${name}_flow`)}\n` +
    'disable_token_authorization=true\ndefault_response_timeout=33\n'
  const files = Object.entries(saves).map(([name, save]) => {
    const model = { modelName: name, modelVersion: 2, configFile: 'c.yaml' }
    return {
      [`${name}.properties`]: save(config),
      [`${name}.mar`]: zipOf({
        'MAR-INF/MANIFEST.json': save(JSON.stringify({ model }, null, 2)),
        'c.yaml': save('# Größe\nminWorkers: 1\nbatchSize: 7\nmaxBatchDelay: 0\n'),
        'model.onnx': doubler(),
      }),
      [`${name}_flow/workflow.yaml`]: save(
        `models:\n  batch-size: 43\n  n:\n    model: ${name}\ndag:\n  n: []\n`,
      ),
    }
  })
  const cwd = tempFolder(t, Object.assign({}, ...files))
  const server = await serve(t, ['--ts-config', 'utf16.properties'], { cwd })
  for (const name of names) {
    const file = join(cwd, `${name}.properties`)
    const settings = {
      load_models: names.map((it) => `${it}.mar`),
      load_workflows: names.map((it) => `${it}_flow`),
      disable_token_authorization: true,
      default_response_timeout: 33,
    }
    t.hasStrict(await loadServerConfig({ file, flags: [], env: {}, models: [] }), settings, name)
    const expected = { modelVersion: '2', batchSize: 7, responseTimeout: 33 }
    t.hasStrict(await server.describe(name), expected, name)
    t.equal((await server.manage('GET', `/workflows/${name}_flow`)).body[0].batchSize, 43, name)
    t.strictSame((await server.run(`${name}_flow`, row)).body, doubled, name)
  }
})

t.test('the models key may stand in quotes', async (t) => {
  const json = '{"m": {"1.0": {"batchSize": "4"}}}'
  for (const value of [`'${json}'`, `"${json}"`, `"${json.replaceAll('"', "'")}"`]) {
    const expected = [{ name: 'm', version: '1.0', values: { batchSize: 4 } }]
    t.strictSame(parseModelsJson({ key: 'models', value, origin: 'c:1' }), expected)
  }
})

t.test('zips from Finder and Explorer', async (t) => {
  const files = archiveFiles({ serializedFile: 'größe.onnx' })
  const named = (name) => ({ ...files, [name]: doubler() })
  const backslashed = Object.entries(under('top', named('größe.onnx'))).map(([name, content]) => [
    name.replaceAll('/', '\\'),
    content,
  ])
  // In code page 437, and in 850, these two bytes are "öß".
  const legacy = zipOf(named('gr\x01\x02e.onnx'))
    .toString('latin1')
    .replaceAll('gr\x01\x02', 'gr\x94\xe1')
  const archives = {
    'finder.mar': zipOf({
      ...under('My Model', { ...named('größe.onnx'.normalize('NFD')), '.DS_Store': 'x' }),
      '__MACOSX/My Model/._net.onnx': 'x',
      '.DS_Store': 'x',
    }),
    'explorer.mar': zipOf({ ...Object.fromEntries(backslashed), 'Thumbs.db': 'x' }),
    'legacy.mar': Buffer.from(legacy, 'latin1'),
  }
  const { open } = setUp(t, {
    ...under('store', archives),
    'store/odd.mar': zipOf(named('gr__e.onnx')),
  })
  for (const name of Object.keys(archives)) {
    const { modelFile } = await open(name)
    t.match(modelFile.normalize(), /größe\.onnx$/, name)
    t.strictSame(readFileSync(modelFile), Buffer.from(doubler()), name)
  }
  t.match(await failureOf(open('odd.mar')), { detail: /garble names that are not ASCII/ })
})

t.test('a Git LFS pointer is named as such, whatever it stands for', async (t) => {
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 16\n`
  const { open } = setUp(t, {
    'store/bare.onnx': pointer,
    'store/archive.mar': pointer,
    'store/inside.mar': zipOf({ ...archiveFiles(), 'net.onnx': pointer }),
    'store/wrapped.tar.gz': tarGzOf({ 'm.mar': pointer }),
    ...under('store/data', { 'model.onnx': doubler('w.bin'), 'w.bin': pointer }),
    ...under('store/manifest', { ...archiveFiles(), 'MAR-INF/MANIFEST.json': pointer }),
    ...under('store/yaml', { 'model.onnx': doubler(), 'model-config.yaml': pointer }),
    ...under('store/hub', { 'model.onnx': doubler(), 'config.json': pointer }),
  })
  const files = ['bare.onnx', 'archive.mar', 'inside.mar', 'wrapped.tar.gz']
  for (const name of [...files, 'data', 'manifest', 'yaml', 'hub']) {
    t.match((await failureOf(open(name))).detail, /Git LFS pointer.*git lfs pull/, name)
  }
})

t.test('other packings are named', async (t) => {
  const { open } = setUp(t, {
    'store/a.mar': Buffer.from('7z\xbc\xaf\x27\x1c', 'latin1'),
    'store/a.onnx.gz': gzipSync(Buffer.concat([doubler(), Buffer.alloc(512, 'x')])),
  })
  t.match((await failureOf(open('a.mar'))).detail, /packed with 7-Zip/)
  t.match((await failureOf(open('a.onnx.gz'))).detail, /gzip of one file.*gunzip/)
})

t.test("external data stays in the model's folder, whatever the model is called", async (t) => {
  const { open, root } = setUp(t, {
    'store/w.bin': doublerData,
    ...under('store/dots', {
      ...archiveFiles({ serializedFile: 'net' }),
      net: doubler('../w.bin'),
    }),
    'store/link/model.onnx': doubler('w.bin'),
  })
  symlinkSync(join(root, 'store/w.bin'), join(root, 'store/link/w.bin'))
  t.match((await failureOf(open('dots'))).message, /outside/)
  t.match((await failureOf(open('link'))).message, /w\.bin, which is a link that leads outside/)
})

t.test('a version stays text', async (t) => {
  const versions = ['..', '1/../2', '1\\2', '1\n2', '9'.repeat(201)]
  const archives = versions.map((it, at) => [
    `${at}.mar`,
    zipOf(archiveFiles({ modelVersion: it })),
  ])
  const { open, scratchFolders } = setUp(t, under('store', Object.fromEntries(archives)))
  for (const [name] of archives) t.match((await failureOf(open(name))).detail, /"modelVersion"/)
  t.strictSame(scratchFolders(), [])
})
