import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import t from 'tap'
import { withS3 } from '../../../dist/src/artifacts/sources/s3/connect.js'
import { openExamples } from '../../../dist/src/control/deploy/examples.js'
import { layOut } from '../../../dist/src/control/deploy/layout.js'
import { readSpec } from '../../../dist/src/control/deploy/spec.js'
import { tempFolder } from '../../support/files.js'
import { doubler, setUp } from '../../support/sources.js'

t.test("a folder's subfolders are its labels, and its README is no example", async (t) => {
  const path = tempFolder(t, { 'README.md': 'Digits', '3/a.png': 'a', '7/b.png': 'b' })
  const { all } = await openExamples('folder', 'data', async () => ({ path, release() {} }))
  t.strictSame(
    all.map(({ label }) => label),
    ['3', '7'],
  )
})

t.test('JSON Lines from Python keep their NaN and every digit', async (t) => {
  const lines = ['{"input": [9007199254740993, NaN], "label": [1]}', '{"x": [-Infinity, 1.0]}']
  const path = join(tempFolder(t, { 'rows.jsonl': lines.join('\n') }), 'rows.jsonl')
  const { all } = await openExamples('file', 'data', async () => ({ path, release() {} }))
  t.strictSame(all[0].label, [1])
  t.equal(String(await all[0].read()), '[9007199254740993,"NaN"]')
  t.equal(String(await all[1].read()), lines[1])
})

t.test('a spec may merge maps, and is told how to turn a stage off', async (t) => {
  const read = (rest) =>
    readSpec(Buffer.from(`name: m\nsource: m.onnx\nsamples: [a]\n${rest}`), 'd.yaml', undefined)
  const { profile, config } = await read(`
stress: &few {requests: 5, concurrency: 2}
profile: {concurrency: [3], <<: *few}
config: {<<: [{batchSize: 4}, {batchSize: 8, own: 1}]}`)
  t.hasStrict(profile, { requests: 5, concurrency: [3] })
  t.strictSame(config, { batchSize: 4, own: 1 })
  await t.rejects(read('config: {<<: {batchSize: many}}'), /config.batchSize must be/)
  await t.rejects(
    read('config: {id: [9007199254740993]}'),
    /d.yaml:4: config.id.* would lose digits/,
  )
  await t.rejects(read('config: {<<: 1}'), /d.yaml:4: << must be a map/)
  await t.rejects(read('stress: off'), { detail: /write false/ })
})

t.test('a bare model is deployed with the files that it is served with', async (t) => {
  const { open } = setUp(t, {
    'store/m.onnx': doubler(),
    'store/model-config.yml': 'batchSize: 2',
    'store/preprocessor_config.json': {},
    'store/key_file.json': {},
  })
  const { manifest, files } = await layOut(await open('m.onnx'), { name: 'm' }, 'tensor', [])
  t.strictSame([...files.keys()].sort(), ['m.onnx', 'model-config.yml', 'preprocessor_config.json'])
  t.equal(manifest.configFile, 'model-config.yml')
})

t.test('a cancelled upload ends its stalled parts, and has S3 drop them', async (t) => {
  const stopping = new AbortController()
  const methods = []
  const s3 = createServer((request, response) => {
    methods.push(request.method)
    if (request.method === 'PUT') return stopping.abort()
    response.end('<Result><UploadId>1</UploadId></Result>')
  }).listen(0, '127.0.0.1')
  t.teardown(() => s3.close().closeAllConnections())
  await once(s3, 'listening')
  Object.assign(process.env, {
    AWS_ENDPOINT_URL_S3: `http://127.0.0.1:${s3.address().port}`,
    AWS_ACCESS_KEY_ID: 'key',
    AWS_SECRET_ACCESS_KEY: 'secret',
    AWS_EC2_METADATA_DISABLED: 'true',
  })
  const bytes = 9 * 2 ** 20
  const path = join(tempFolder(t, { 'm.mar': Buffer.alloc(bytes) }), 'm.mar')
  await t.rejects(withS3(stopping.signal, (it) => it.upload('s3://models/m.mar', { path, bytes })))
  t.ok(methods.includes('DELETE'))
})
