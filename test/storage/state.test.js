import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { serve } from '../support/cli.js'
import { asJob } from '../support/workflows.js'
import { files, serveWithDiskLimit } from './folder-support.js'

const oneRow = { inputs: [[1, 2, 3, 4]] }

t.test('bare servers share a folder until one of them stores a job', async (t) => {
  const one = await serve(t, ['a.onnx'], { files })
  const other = await serve(t, ['a.onnx'], { cwd: one.cwd })
  t.equal((await one.predict('a', oneRow, asJob)).status, 202)
  t.match((await other.predict('a', oneRow, asJob)).body, { code: 507, detail: /Another server/ })
  t.equal((await other.predict('a', oneRow)).status, 200)
})

t.test('on a full disk a management call changes nothing', async (t) => {
  const server = await serveWithDiskLimit(t)
  const snapshot = () => readFileSync(join(server.cwd, '.ortserve/snapshot.json'), 'utf8')
  await server.manage('POST', '/models?url=a.onnx&initial_workers=1')
  const before = snapshot()

  server.limitFiles(10)
  const rejection = { code: 507, message: /^Nothing changed/, detail: /Make room/ }
  for (const call of [
    ['POST', '/models?url=a.onnx&model_name=b'],
    ['PUT', '/models/a?batch_size=7'],
    ['PUT', '/models/a?min_worker=2'],
    ['DELETE', '/models/a'],
  ])
    t.match((await server.manage(...call)).body, rejection, call.join(' '))
  t.equal((await server.manage('GET', '/models/b')).status, 404)
  t.hasStrict(await server.describe('a'), { batchSize: 32, minWorkers: 1 })
  t.equal(snapshot(), before)
  t.equal((await server.predict('a', oneRow)).status, 200)

  server.limitFiles('unlimited')
  t.equal((await server.manage('PUT', '/models/a?batch_size=7')).status, 200)
  t.match(await server.stop(), { code: 0 })
  t.strictSame(readdirSync(join(server.cwd, '.ortserve')).sort(), ['lock', 'snapshot.json'])
})
