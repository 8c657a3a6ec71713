// Long texts and long lists, on every route that can carry them to a built-in text handler.
import t from 'tap'
import { form } from '../../handlers/support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { serve, set } from '../../support/cli.js'
import { metricValue } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { grpcClient, requestFor } from '../../support/grpc-client.js'
import { workflowFolder } from '../../support/workflows.js'
import { tensor, withCalls } from './support.js'

const textModel = (name, handler, onnx, yaml = '', files = {}) =>
  modelFolder(name, {
    handler,
    onnx,
    files: { ...tokenizerFiles, 'tokenizer_config.json': { model_max_length: 32 }, ...files },
    yaml: `minWorkers: 1\nmaxWorkers: 1\n${yaml}`,
  })
const counting = toyModel(['sentence_embedding'])
/** Its logit is the number of "good" less that of "bad". */
const ranking = toyModel(['logits'], {
  sentiment: [countsOf('good').map((it, at) => it - countsOf('bad')[at])],
})
const prompts = { 'config_sentence_transformers.json': { prompts: { query: 'good cafe ' } } }
const models = {
  ...textModel('embed', 'text_embedding', counting, 'handler: {normalize: false}', prompts),
  ...textModel(
    'cramped',
    'text_embedding',
    counting,
    'jobQueueBytes: 20000\nhandler: {normalize: false, truncate: true}',
  ),
  ...textModel('classify', 'text_classifier', toyModel(['logits']), 'handler: {activation: none}'),
  ...textModel('rank', 'cross_encoder', ranking, 'handler: {activation: none}', prompts),
  ...textModel('chance', 'cross_encoder', ranking, 'handler: {activation: sigmoid}'),
}
const workflows = {
  ...workflowFolder('whole', 'models: {m: {model: embed}}\ndag: {m: []}'),
  ...workflowFolder(
    'fed',
    'models: {m: {model: embed}}\ndag: {pass: [m]}',
    'export const pass = ({ body }) => body.inputs ?? body',
  ),
  ...workflowFolder(
    'search',
    'models: {m: {model: rank}}\ndag: {pick: [m]}',
    'export const pick = ({ body: { query, documents } }) => ({ query, documents, indices: [0] })',
  ),
  ...workflowFolder(
    'odds',
    'models: {e: {model: embed}, m: {model: chance}}\ndag: {texts: [e, pairs], e: [pairs], pairs: [m]}',
    `export const texts = ({ body }) => body.documents
     export const pairs = ({ fields }) => ({ query: 'film', documents: fields.texts })`,
  ),
}
const foldersOf = (files) => [...new Set(Object.keys(files).map((path) => path.split('/')[0]))]
const settings = [`load_workflows=${foldersOf(workflows)}`, 'max_response_size=5000']
const server = withCalls(
  await serve(t, [...foldersOf(models), ...set(...settings)], {
    files: { ...models, ...workflows },
  }),
)
const asTensor = (texts, parameters) => ({
  inputs: [tensor('text', 'BYTES', [texts.length], texts)],
  parameters,
})
const grpc = grpcClient(t, server)

const long = `good ${'film '.repeat(40)}bad`
const start = countsOf(`[CLS] good ${'film '.repeat(29)}[SEP]`)
const end = countsOf(`[CLS] ${'film '.repeat(29)}bad [SEP]`)

/** Each route, and the way to the vector in its response. */
const embeddingRoutes = {
  json: [(more) => server.predict('embed', { inputs: long, ...more }), (it) => it],
  parameters: [(parameters) => server.predict('embed', { inputs: long, parameters }), (it) => it],
  item: [(more) => server.predict('embed', ['good', { text: long, ...more }]), (it) => it[1]],
  form: [(more) => server.predict('embed', form({ text: long, ...more })), (it) => it],
  query: [
    (more) => server.post(`/predictions/embed?${new URLSearchParams(more)}`, long),
    (it) => it,
  ],
  openai: [
    (more) => server.post('/v1/embeddings', { model: 'embed', input: long, ...more }),
    (it) => it.data[0].embedding,
  ],
  kserve1: [
    (more) => server.post('/v1/models/embed:predict', { instances: [long], ...more }),
    (it) => it.predictions[0],
  ],
  kserve2: [(more) => server.infer('embed', asTensor([long], more)), (it) => it.outputs[0].data],
  sagemaker: [(more) => server.post('/models/embed/invoke', { inputs: long, ...more }), (it) => it],
  'start node': [(more) => server.run('whole', { inputs: long, ...more }), (it) => it],
  'later node': [(more) => server.run('fed', { inputs: long, ...more }), (it) => it],
  'later node, from kserve': [
    (more) => server.infer('fed', asTensor([long], more)),
    (it) => it.outputs[0].data,
  ],
  ...Object.fromEntries(
    ['whole', 'fed'].map((model) => [
      `openai, to the workflow ${model}`,
      [
        (more) => server.post('/v1/embeddings', { model, input: long, ...more }),
        (it) => it.data[0].embedding,
      ],
    ]),
  ),
}

t.test('a long text is rejected, unless the request asks for the cut', async (t) => {
  for (const [route, [send, vectorIn]] of Object.entries(embeddingRoutes)) {
    t.match(await send({}), { status: 400, text: /44 tokens, and the model's limit is 32/ }, route)
    t.strictSame(vectorIn((await send({ truncate: true })).body), start, route)
    t.strictSame(
      vectorIn((await send({ truncate: true, truncation_direction: 'Left' })).body),
      end,
      route,
    )
  }
  t.match(await grpc.Predictions(requestFor('embed', long)), {
    code: 'INVALID_ARGUMENT',
    details: /44 tokens/,
  })
  const input = { data: Buffer.from(long), truncate: Buffer.from('true') }
  t.strictSame((await grpc.Predictions({ model_name: 'embed', input })).texts, [
    JSON.stringify(start),
  ])

  t.match((await server.predict('embed', ['good', long])).body, { message: /^Item 1: .*44 tokens/ })
  const spaced = await server.predict('embed', `good${' '.repeat(20_000)}bad`)
  t.strictSame(spaced.body, countsOf('[CLS] good bad [SEP]'))
  t.strictSame((await server.predict('cramped', long)).body, start, 'the handler setting cuts')
  t.equal((await server.predict('cramped', { text: long, truncate: false })).status, 400)

  t.match((await server.predict('classify', long)).body, { code: 400, message: /44 tokens.* 32/ })
  t.strictSame((await server.predict('classify', { text: long, truncate: true })).body, {
    0: 0,
    1: 2,
  })
})

t.test("raw_scores reaches a workflow's reranker, past other nodes", async (t) => {
  const request = { model: 'odds', query: 'film', documents: ['good good'] }
  const score = async (more) =>
    (await server.post('/v1/rerank', { ...request, ...more })).body.results[0].relevance_score
  t.equal(await score({}), 1 / (1 + Math.exp(-2)))
  t.equal(await score({ raw_scores: true }), 2)
  t.strictSame((await server.post('/wfpredict/odds', { ...request, raw_scores: true })).body, [2])
})

t.test('a long pair is rejected, unless the request asks for the cut', async (t) => {
  const pair = { query: 'film', documents: [long] }
  const bestOf = ({ results }) => results[0].relevance_score
  const routes = {
    predictions: [(more) => server.predict('rank', { ...pair, ...more }), (it) => it[0]],
    rerank: [(more) => server.post('/v1/rerank', { model: 'rank', ...pair, ...more }), bestOf],
    workflow: [(more) => server.post('/v1/rerank', { model: 'search', ...pair, ...more }), bestOf],
  }
  for (const [route, [send, scoreIn]] of Object.entries(routes)) {
    const score = async (more) => scoreIn((await send(more)).body)
    t.match(await send({}), { status: 400, text: /46 tokens, and the model's limit is 32/ }, route)
    t.equal(await score({ truncate: true }), 1, route)
    t.equal(await score({ truncate: true, truncation_direction: 'left' }), -1, route)
    if (route === 'workflow') continue
    t.equal(await score({ max_tokens_per_doc: 1, documents: ['good good good'] }), 1, route)
    t.equal(await score({ max_tokens_per_doc: 1, query: 'good good' }), 3, 'the query stays whole')
    t.equal(await score({ documents: ['good'], prompt_name: 'query' }), 2, route)
  }
  t.match((await server.predict('rank', { ...pair, top_n: 1 })).body, {
    code: 400,
    message: /"top_n"/,
  })
  const parts = form({ text: 'good', text_pair: long, truncate: 'true' })
  t.equal((await server.predict('rank', parts)).body, 2)
})

t.test("prompt_name picks one of the model's prompts", async (t) => {
  const embed = (more) => server.post('/v1/embeddings', { model: 'embed', input: 'bad', ...more })
  const vector = async (more) => (await embed(more)).body.data[0].embedding
  t.strictSame(await vector({ prompt_name: 'query' }), countsOf('[CLS] good cafe bad [SEP]'))
  t.strictSame(
    await vector({ prompt_name: null, user: 'u', metadata: {} }),
    countsOf('[CLS] bad [SEP]'),
  )
  t.match(await embed({ prompt_name: 'passage' }), {
    status: 400,
    text: /prompt_name.*prompts query/,
  })
})

t.test('a list within maxTexts is answered, though it is over max_response_size', async (t) => {
  const texts = Array.from({ length: 1000 }, (_, at) => 'good '.repeat(at % 20))
  const vectors = texts.map((text) => countsOf(`[CLS] ${text}[SEP]`))
  t.strictSame((await server.predict('embed', texts)).body, vectors)
  t.strictSame(
    (await server.post('/invocations?model_name=embed', { inputs: texts })).body,
    vectors,
  )
  t.strictSame((await server.run('whole', texts)).body, vectors)
  for (const name of ['embed', 'whole', 'fed'])
    t.strictSame(
      (await server.infer(name, asTensor(texts))).body.outputs[0].data,
      vectors.flat(),
      name,
    )

  const calls = async () =>
    metricValue(await server.scrape(), 'ortserve_requests_total', { model_name: 'embed' })
  const before = await calls()
  t.strictSame((await server.run('fed', texts)).body, vectors)
  t.equal((await calls()) - before, 1000, 'a node takes it text by text, so others get a turn')
  t.match((await server.run('fed', [...texts, ...texts])).body, {
    code: 400,
    message: '2000 texts, and the limit is 1024',
  })

  const rejection = { status: 413, text: 'over job_queue_bytes (20000). Send a shorter list.' }
  t.match(await server.predict('cramped', texts), rejection)
  t.match(await server.infer('cramped', asTensor(texts)), rejection)
  t.match(await server.post('/v1/embeddings', { model: 'cramped', input: texts }), rejection)
})
