import { createRequire } from 'node:module'
import { join } from 'node:path'
import t from 'tap'
import * as ortserve from '../dist/server/index.js'
import { call } from './support/cli.js'
import { tempFolder } from './support/files.js'
import { affine } from './support/graphs.js'

const anyPort = 'http://127.0.0.1:0'
const settings = {
  inference_address: anyPort,
  management_address: anyPort,
  grpc_inference_port: 0,
  grpc_management_port: 0,
  enable_metrics_api: false,
  log_level: 'error',
}

t.test('the package exports one function', async (t) => {
  t.strictSame(Object.keys(ortserve), ['startServer'])
})

t.test('two servers share a process, and close again', async (t) => {
  const folder = tempFolder(t, {
    'two.onnx': affine({ scale: 2 }),
    'three.onnx': affine({ scale: 3 }),
  })
  const start = (file) => ortserve.startServer({ models: [`m=${join(folder, file)}`], settings })
  const servers = await Promise.all(['two.onnx', 'three.onnx'].map(start))
  const predict = ({ inferenceUrl }) =>
    call(`${inferenceUrl}/predictions/m`, { method: 'POST', body: { instances: [[1, 1, 1, 1]] } })
  t.strictSame(
    (await Promise.all(servers.map(predict))).map(({ body }) => body.predictions[0][0]),
    [3, 4],
  )
  t.equal(servers[0].metricsUrl, undefined)

  await Promise.all([servers[0].close(), servers[0].close()])
  await t.rejects(predict(servers[0]))
  t.equal((await predict(servers[1])).status, 200)
  await servers[1].close()
})

t.test('those starts loaded no library that they had no use for', async (t) => {
  const { cache, resolve } = createRequire(import.meta.url)
  const libraries = ['fastify', 'undici', 'esbuild', 'pg', '@grpc/grpc-js']
  t.strictSame(
    libraries.filter((name) => resolve(name) in cache),
    ['fastify'],
  )
})

t.test('a server that cannot start rejects with the cause', async (t) => {
  await t.rejects(
    ortserve.startServer({ models: ['missing.onnx'], settings }),
    /Model not found at: missing.onnx/,
  )
  await t.rejects(
    ortserve.startServer({ settings: { job_queue_size: 0 } }),
    /settings: job_queue_size must be/,
  )
})
