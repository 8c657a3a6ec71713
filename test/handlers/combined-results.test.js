import t from 'tap'
import { affine } from '../support/graphs.js'
import { batchOf, serveModels } from './support/serve-models.js'

const handler = `export default {
  preprocess: ({ body }) => body.map((it) => ({ x: { type: 'float32', data: [it, 0], dims: [1, 2] } })),
  postprocess: ({ y }) => y.data[0],
  async combineResults(results) {
    await new Promise(setImmediate)
    if (results.includes(1)) throw Object.assign(new Error('No zeros.'), { statusCode: 422 })
    return { results }
  },
}`

t.test(
  "a handler makes one response of a list's results, or fails that request alone",
  async (t) => {
    const onnx = affine({ scale: 10, shape: ['N', 2] })
    const server = await serveModels(t, handler, { model: { onnx, yaml: batchOf(3) } })
    const [full, empty, failed] = await Promise.all(
      [[3, 1, 2], [], [1, 0]].map((body) => server.predict('model', body)),
    )
    t.strictSame([full.body, empty.body], [{ results: [31, 11, 21] }, { results: [] }])
    t.match([failed.status, failed.body.message], [422, 'No zeros.'])
  },
)
