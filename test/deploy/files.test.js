import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import t from 'tap'
import { openExamples } from '../../dist/src/deploy/examples.js'
import { withS3 } from '../../dist/src/sources/s3/connect.js'
import { tempFolder } from '../support/files.js'

t.test("a folder's subfolders are its labels, and its README is no example", async (t) => {
  const path = tempFolder(t, { 'README.md': 'Digits', '3/a.png': 'a', '7/b.png': 'b' })
  const { all } = await openExamples('folder', 'data', async () => ({ path, release() {} }))
  t.same(
    all.map(({ label }) => label),
    ['3', '7'],
  )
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
