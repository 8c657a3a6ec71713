// Long texts and long lists, on every route that can carry them to a built-in text handler.
import t from 'tap'
import { countsOf, tokenizerFiles, toyModel } from '../handlers/support/text-models.js'
import { serve } from '../support/cli.js'
import { metricValue } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { workflowFolder } from '../support/workflows.js'
import { tensor, withCalls } from './support.js'

const textModel = (name, handler, onnx, yaml) =>
  modelFolder(name, {
    handler,
    onnx,
    files: { ...tokenizerFiles, 'tokenizer_config.json': { model_max_length: 32 } },
    yaml: `minWorkers: 1\nmaxWorkers: 1\n${yaml}`,
  })
const counting = toyModel(['sentence_embedding'])
const models = {
  ...textModel('embed', 'text_embedding', counting, 'handler: {normalize: false}'),
  ...textModel('cramped', 'text_embedding', counting, 'jobQueueBytes: 20000'),
}
const workflows = {
  ...workflowFolder('whole', 'models: {m: {model: embed}}\ndag: {m: []}'),
  ...workflowFolder(
    'fed',
    'models: {m: {model: embed}}\ndag: {pass: [m]}',
    'export const pass = ({ body }) => body',
  ),
}
const foldersOf = (files) => [...new Set(Object.keys(files).map((path) => path.split('/')[0]))]
const settings = [`load_workflows=${foldersOf(workflows)}`, 'max_response_size=5000']
const server = withCalls(
  await serve(t, [...foldersOf(models), ...settings.flatMap((it) => ['--set', it])], {
    files: { ...models, ...workflows },
  }),
)
const asTensor = (texts) => ({ inputs: [tensor('text', 'BYTES', [texts.length], texts)] })

t.test('a list within maxTexts is answered, though it is over max_response_size', async (t) => {
  const texts = Array.from({ length: 1000 }, (_, at) => 'good '.repeat(at % 20))
  const vectors = texts.map((text) => countsOf(`[CLS] ${text}[SEP]`))
  t.same((await server.predict('embed', texts)).body, vectors)
  t.same((await server.post('/invocations?model_name=embed', { inputs: texts })).body, vectors)
  t.same((await server.run('whole', texts)).body, vectors)
  for (const name of ['embed', 'whole', 'fed'])
    t.same((await server.infer(name, asTensor(texts))).body.outputs[0].data, vectors.flat(), name)

  const calls = async () =>
    metricValue(await server.scrape(), 'ortserve_requests_total', { model_name: 'embed' })
  const before = await calls()
  t.same((await server.run('fed', texts)).body, vectors)
  t.equal((await calls()) - before, 1000, 'a node takes it text by text, so others get a turn')
  t.match((await server.run('fed', [...texts, ...texts])).body, {
    code: 400,
    message: '2000 texts, and the limit is 1024',
  })

  const refusal = { status: 413, text: 'over job_queue_bytes (20000). Send a shorter list.' }
  t.match(await server.predict('cramped', texts), refusal)
  t.match(await server.infer('cramped', asTensor(texts)), refusal)
  t.match(await server.post('/v1/embeddings', { model: 'cramped', input: texts }), refusal)
})
