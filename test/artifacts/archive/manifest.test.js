import t from 'tap'
import { formatManifest, readManifest } from '../../../dist/src/artifacts/archive/manifest.js'
import { tempFolder } from '../../support/files.js'
import { failureOf } from '../../support/sources.js'

const read = (t, content) => readManifest(tempFolder(t, { 'MAR-INF/MANIFEST.json': content }))

t.test('reads a manifest however it was saved', async (t) => {
  const text = '{\r\n"model": {"modelName": "größe", "modelVersion": 1.10, "handler": "h:run"}}'
  const utf16 = Buffer.from(`\ufeff${text}`, 'utf16le')
  const latin1 = Buffer.from(text, 'latin1')
  for (const content of [text, `\ufeff${text}`, utf16, Buffer.from(utf16).swap16(), latin1]) {
    const expected = { modelName: 'größe', modelVersion: '1.10', handler: 'h:run' }
    t.hasStrict(await read(t, content), { ...expected, runtime: 'python' })
  }
  t.hasStrict(await read(t, { model: { modelName: 'm', configFile: null }, extra: 1 }), {
    modelVersion: '1.0',
    configFile: undefined,
  })
  t.equal(await readManifest(tempFolder(t)), undefined)
})

t.test("rejects a bad one in TorchServe's words, with the cause", async (t) => {
  const model = { modelName: 'm' }
  for (const [content, message, detail] of [
    ['{"model": ', 'Failed to parse signature.json.', /MANIFEST\.json is not valid JSON/],
    [[], 'Failed to parse signature.json.', /JSON object/],
    [{ model: { ...model, handler: [] } }, 'Failed to parse signature.json.', /"handler"/],
    ['{"model": {"modelName": "a", "modelName": "b"}}', /^Failed to parse/, /"modelName" twice/],
    [{ model: { ...model, config_file: 'c.yaml' } }, /^Failed to parse/, /Write "configFile"/],
    [{ model, handler: 'h.js' }, /^Failed to parse/, /Write "handler" inside "model"/],
    [{}, 'Missing Model entry in manifest file.', /"model"/],
    [{ model: {} }, 'Model name is not defined.', /"modelName"/],
    [{ model, runtime: 'java' }, 'Runtime is not defined or invalid.', /"java".*python3/],
    [{ ortserveFormat: 2 }, /format 2, which needs a newer ortserve/, /Upgrade/],
  ]) {
    t.match(await failureOf(read(t, content)), { code: 'INVALID_MODEL', message, detail })
  }
})

t.test('keeps every file that it names inside the archive', async (t) => {
  for (const key of ['serializedFile', 'handler', 'modelFile', 'requirementsFile', 'configFile']) {
    for (const name of ['../x', '/x']) {
      const { message } = await failureOf(read(t, { model: { modelName: 'm', [key]: name } }))
      t.equal(message, `The manifest's ${key} is outside the archive`)
    }
  }
})

t.test("writes torch-model-archiver's fields and a format version", async (t) => {
  const model = { modelName: 'm', modelVersion: '1.0', handler: 'tensor' }
  const text = formatManifest({ runtime: 'python', ...model }, new Date('2025-03-04T05:06:07Z'))
  t.strictSame(JSON.parse(text), {
    createdOn: '04/03/2025 05:06:07',
    runtime: 'python',
    model,
    archiverVersion: '0.12.0',
    ortserveFormat: 1,
  })
})
