import t from 'tap'
import { bytesOf, zipOf } from '../support/archives.js'
import { runCli, serve } from '../support/cli.js'
import { modelFolder, tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { webHost } from '../support/web-host.js'
import { startS3 } from './support/s3.js'

const s3 = await startS3(t)
const { env } = s3
const row = { inputs: { x: [[1, 2, 3, 4]] } }
const archive = (name) =>
  zipOf(
    Object.fromEntries(
      Object.entries(modelFolder(name, { onnx: affine() })).map(([path, it]) => [
        path.slice(name.length + 1),
        it,
      ]),
    ),
  )
const open = ['--disable-token-auth', '--enable-model-api']

await s3.put('store/packed.mar', await archive('packed'))
await s3.put('store/bare #1.onnx', affine())
await s3.put('store/notes.txt', 'not a model')
for (const [path, content] of Object.entries(modelFolder('store/unpacked', { onnx: affine() })))
  await s3.put(path, bytesOf(content))

t.test('an archive, a bare model and a prefix are sources', async (t) => {
  const sources = ['packed.mar', 'bare #1.onnx', 'unpacked/'].map(
    (key) => `s3://models/store/${key}`,
  )
  const server = await serve(t, sources, { env })
  for (const name of ['packed', 'bare%20%231', 'unpacked'])
    t.strictSame((await server.predict(name, row)).body, { outputs: { y: [[3, 5, 7, 9]] } })
  t.equal((await server.stop()).stderr, '')
})

t.test(
  'a prefix is a model store, which keeps what the API downloads while it is registered',
  async (t) => {
    const args = ['--model-store', 's3://models/store', '--models', 'all', ...open]
    const host = await webHost(t, { '/web.mar': await archive('web') })
    const first = await serve(t, args, { env })
    t.equal(
      (await first.manage('POST', `/models?url=${host.url}/web.mar&initial_workers=1`)).status,
      200,
    )
    t.equal((await first.manage('POST', '/models?url=packed.mar&model_name=again')).status, 200)
    t.match(await first.manage('POST', '/models?url=absent.mar'), {
      status: 404,
      text: /Model not found at: absent.mar/,
    })
    await Promise.all([first.stop('SIGKILL'), host.close()])

    const server = await serve(t, args, { env, cwd: first.cwd })
    const { models } = (await server.manage('GET', '/models')).body
    t.strictSame(
      models.map(({ modelName }) => modelName),
      ['again', 'bare #1', 'packed', 'unpacked', 'web'],
    )
    for (const name of ['web', 'again']) await server.manage('DELETE', `/models/${name}`)
    t.strictSame(
      [await s3.keys('store/web'), await s3.keys('store/packed')],
      [[], ['store/packed.mar']],
    )
  },
)

t.test('doctor lists such a store, and downloads none of it', async (t) => {
  const args = ['doctor', '--model-store', 's3://models/store', '--models', 'packed.mar']
  const { stdout } = await runCli(args, { cwd: tempFolder(t), env })
  t.match(stdout, 's3://models/store holds 3 models')
  t.equal(stdout.match(/was not checked/g).length, 3)
})

t.test('a wrong key, bucket or endpoint is named', async (t) => {
  const cases = [
    ['s3://models/store/packed.mar', { AWS_SECRET_ACCESS_KEY: 'wrong' }, /Access was denied/],
    [
      's3://models/store/packed.mar',
      { AWS_ACCESS_KEY_ID: '', HOME: tempFolder(t) },
      /no AWS credentials/,
    ],
    ['s3://absent/packed.mar', {}, /Check the bucket's name/],
    ['s3://models/none', {}, /Nothing is at s3:..models.none/],
    [
      's3://models/store/packed.mar',
      { AWS_ENDPOINT_URL: 'http://127.0.0.1:1' },
      /AWS_ENDPOINT_URL/,
    ],
  ]
  for (const [source, change, stderr] of cases)
    t.match(await runCli(['serve', source], { cwd: tempFolder(t), env: { ...env, ...change } }), {
      code: 1,
      stderr,
    })
})
