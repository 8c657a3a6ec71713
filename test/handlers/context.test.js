// What a handler's context offers for models of several graphs, and for long work.
import t from 'tap'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'

const opening = `const x = { type: 'float32', data: [1, 2, 3, 4], dims: [1, 4] }
  export default {
    async initialize({ openSession }) {
      const [one, , again] = await Promise.all(['parts/triple.onnx', 'model.onnx', './parts/triple.onnx'].map(openSession))
      if (one !== again) throw new Error('It was opened twice.')
    },
    handle: (requests, { openSession }) => requests.map(({ body }) => openSession(body).then(
      async (session) => [...(await session.run({ x })).y.data],
      (error) => error.message,
    )),
  }`
const graphs = {
  'model.onnx': affine(),
  'parts/triple.onnx': affine({ scale: 3 }),
  'late.onnx': affine({ scale: 4 }),
  'broken.onnx': 'Not a model.',
}
const working = `import { setTimeout as delay } from 'node:timers/promises'
  export default {
    declare: () => ({ runsAlone: 'its handler takes one at a time' }),
    async handle([request], { keepAlive, logger }) {
      logger.info('Working on ' + request.body)
      const endsAt = Date.now() + Number(request.body)
      while (Date.now() < endsAt && keepAlive(request)) await delay(10)
      return [{ isWanted: keepAlive(request) }]
    },
  }`
const twoWorkers = 'minWorkers: 2\nmaxWorkers: 2'
const files = {
  'outside.onnx': affine(),
  ...modelFolder('hosted', { onnx: affine(), handler: opening, files: graphs, yaml: twoWorkers }),
  ...modelFolder('apart', {
    onnx: affine(),
    handler: opening,
    files: graphs,
    yaml: 'isolation: process',
  }),
  ...modelFolder('bare', { handler: opening, files: graphs }),
  ...modelFolder('long', {
    handler: working,
    yaml: 'responseTimeout: 2\nmaxWorkers: 1\nbatchSize: 8\nmaxBatchDelay: 600000',
  }),
}
const server = await serve(t, ['hosted', 'apart', 'bare', 'long'], { files })

t.test('openSession', async (t) => {
  for (const model of ['hosted', 'apart', 'bare']) {
    const run = async (name) => (await server.predict(model, name)).body
    t.strictSame(await run('model.onnx'), [3, 5, 7, 9], model)
    t.strictSame(await run('parts/triple.onnx'), [4, 7, 10, 13])
    t.match(await run('broken.onnx'), /^broken.onnx cannot be opened/)
    t.strictSame(await run('late.onnx'), [5, 9, 13, 17], 'first opened by a request')
    t.match(await run('absent.onnx'), /has no file absent.onnx/)
    t.match(await run('../outside.onnx'), /a file in the model's folder/)
  }
})

t.test('keepAlive tells of a client that has left, and outlasts responseTimeout', async (t) => {
  const leaving = new AbortController()
  const endless = server.predict('long', 'Infinity', { signal: leaving.signal })
  await server.logged(/Working on Infinity/)
  leaving.abort()
  await t.rejects(endless)
  t.strictSame((await server.predict('long', '2500')).body, { isWanted: true })
})
