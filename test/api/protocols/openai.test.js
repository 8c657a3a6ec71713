import t from 'tap'
import { checkClose } from '../../handlers/support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { serve } from '../../support/cli.js'
import { modelFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { workflowFolder } from '../../support/workflows.js'
import { typed, withCalls } from './support.js'

const textModel = (name, handler, onnx, settings = '{}') =>
  modelFolder(name, {
    handler,
    onnx,
    files: tokenizerFiles,
    yaml: `minWorkers: 1\nhandler: ${settings}`,
  })
const counting = toyModel(['sentence_embedding'])
/** Its logit is the number of "good" less that of "bad". */
const ranking = toyModel(['logits'], {
  sentiment: [countsOf('good').map((it, at) => it - countsOf('bad')[at])],
})
const files = {
  ...textModel('embed', 'text_embedding', counting, '{ normalize: false }'),
  ...textModel('nested', 'text_embedding', counting, '{ matryoshka: true }'),
  ...textModel('rank', 'cross_encoder', ranking),
  ...textModel('yes_no', 'text_classifier', toyModel(['logits']), '{ topK: 1 }'),
  ...modelFolder('own', {
    handler: `export default { handle: (all) => all.map(({ body }) => body === 'throw' ? new Error('No.') : { embedding: [body.length] }) }`,
  }),
  'affine.onnx': affine(),
  ...workflowFolder(
    'shortlist',
    'models:\n  score: { model: rank }\ndag:\n  drop_first: [score]\n  score: [number]',
    `export const drop_first = ({ body }) => ({ ...body, documents: body.documents.slice(1) })
     export const number = ({ body }) => body.length === 1 ? body : body.map((score, at) => ({ index: at + 1, score }))`,
  ),
}
const names = ['affine', 'embed', 'nested', 'own', 'rank', 'shortlist', 'yes_no']
const server = withCalls(
  await serve(
    t,
    [
      'affine.onnx',
      'embed',
      'nested',
      'rank',
      'yes_no',
      'own',
      '--set',
      'load_workflows=shortlist',
    ],
    { files },
  ),
)
const embed = (body) => server.post('/v1/embeddings', { model: 'embed', ...body })
const sigmoid = (logit) => 1 / (1 + Math.exp(-logit))

t.test('/v1/models', async (t) => {
  const { body } = await server.get('/v1/models')
  t.strictSame([body.object, body.data.map(({ id }) => id), body.models], ['list', names, names])
  t.match((await server.get('/v1/models/org%2Fembed')).body, {
    id: 'embed',
    object: 'model',
    created: Number,
  })
  t.match(await server.get('/v1/models/absent'), {
    status: 404,
    body: { error: { code: 'model_not_found' } },
  })
})

t.test('embeddings, in order and in both forms', async (t) => {
  const input = Array.from({ length: 300 }, (_, at) => 'good '.repeat((at * 7) % 40))
  const expected = input.map((text) => countsOf(`[CLS] ${text}[SEP]`))
  const { body } = await embed({ input })
  t.strictSame(
    body.data,
    expected.map((embedding, index) => ({ object: 'embedding', index, embedding })),
  )
  const tokens = expected.flat().reduce((a, b) => a + b)
  t.hasStrict(body, {
    object: 'list',
    model: 'embed',
    usage: { prompt_tokens: tokens, total_tokens: tokens },
  })
  const [{ embedding }] = (
    await embed({ input: '{"good"', encoding_format: 'base64', dimensions: 11 })
  ).body.data
  t.strictSame(
    [...new Float32Array(new Uint8Array(Buffer.from(embedding, 'base64')).buffer)],
    countsOf('[CLS] [UNK] [UNK] good [UNK] [SEP]'),
  )
  const [cut] = (await embed({ model: 'nested', input: 'good', dimensions: 4 })).body.data
  checkClose(
    t,
    cut.embedding,
    [0, 0, Math.SQRT1_2, Math.SQRT1_2],
    'a shortened vector has length 1',
  )
  t.strictSame(
    (await embed({ model: 'own', input: ['a', 'abc'] })).body.data.map((it) => it.embedding),
    [[1], [3]],
  )
})

t.test('what cannot be embedded', async (t) => {
  const cases = [
    [{ input: [] }, /one or more texts/],
    [{ input: [[2, 4, 3]] }, /token ids/],
    [{ input: 'a', encoding_format: 'hex' }, /encoding_format must be one of float, base64/],
    [{ input: 'a', dimensions: 4 }, /11 dimensions, not 4.*matryoshka/],
    [{ input: 'a', colour: 'green' }, /unknown key, "colour"/],
    [{ input: 'a', truncate: 'END' }, /truncate must be true or false/],
    [{ input: 'a', model: 'own', prompt_name: 'query' }, /"prompt_name" is for built-in handlers/],
    [{ input: 'a', model: 'own', truncation_direction: 'left' }, /"truncation_direction" is for/],
    [{ input: 'a', model: 'affine' }, /takes no text/],
    [{ input: 'a', model: 'yes_no' }, /no embedding model/],
    [{ input: 'a', model: undefined }, /must name a model/],
    [{ input: ['a', 'good '.repeat(600)] }, /^input\[1\]: /],
  ]
  for (const [body, message] of cases)
    t.match(
      await embed(body),
      { status: 400, body: { error: { type: 'invalid_request_error', message } } },
      String(message),
    )
  const failed = await embed({ model: 'own', input: 'throw' })
  t.strictSame(
    [failed.body.error.message, failed.headers.get('x-should-retry')],
    ['Prediction failed. No.', 'false'],
  )
})

t.test('rerank', async (t) => {
  const documents = ['bad', 'good good', { text: 'film' }]
  const rerank = async (body, path = '/v1/rerank') =>
    (await server.post(path, { query: 'film', ...body })).body
  t.hasStrict(await rerank({ model: 'rank', documents, top_n: 2 }), {
    model: 'rank',
    usage: { total_tokens: 16 },
    results: [
      { index: 1, relevance_score: sigmoid(2), document: { text: 'good good' } },
      { index: 2, relevance_score: 0.5, document: { text: 'film' } },
    ],
  })
  t.strictSame(
    (await rerank({ documents: ['bad'], return_documents: false }, '/v2/rerank')).results,
    [{ index: 0, relevance_score: sigmoid(-1) }],
    'the only cross-encoder needs no name',
  )
  t.strictSame(await rerank({ texts: ['bad', 'good'], raw_scores: true }, '/rerank'), [
    { index: 1, score: 1 },
    { index: 0, score: -1 },
  ])
  t.strictSame(
    await rerank({ texts: ['good'], documents: null, top_n: null, user: 'u', return_text: true }),
    [{ index: 0, score: sigmoid(1), text: 'good' }],
    'null is absent',
  )
  t.strictSame((await rerank({ documents: [] })).results, [])
  t.strictSame(
    (await rerank({ model: 'shortlist', documents })).results.map((it) => [
      it.index,
      it.relevance_score,
    ]),
    [
      [1, sigmoid(2)],
      [2, 0.5],
    ],
  )
  for (const [body, message] of [
    [{ documents: [1] }, /list of texts/],
    [{ documents, query: 1 }, /"query"/],
    [{ documents, top_n: -1 }, /top_n must be/],
    [{ documents, texts: ['good'] }, /both "documents" and "texts"/],
    [{ documents, top_k: 1 }, /unknown key, "top_k"/],
    [{ documents, rank_fields: ['title'] }, /rank_fields must be/],
    [{ documents, max_chunks_per_doc: 5 }, /max_chunks_per_doc must be/],
    [{ documents, raw_scores: 'yes' }, /raw_scores must be/],
    [{ documents, model: 'own', raw_scores: true }, /"raw_scores" is for built-in handlers/],
    [{ documents, model: 'shortlist', max_tokens_per_doc: 1 }, /"max_tokens_per_doc" is for/],
    [{ documents: ['a', 'b'], model: 'shortlist' }, /a score for each document/],
    [{ documents, model: 'embed' }, /no reranker/],
    [{ documents, model: 'yes_no' }, /no reranker.*--handler cross_encoder/],
  ])
    t.match((await rerank(body)).error, { message })
})

t.test('the cross-encoder on /predictions', async (t) => {
  t.strictSame((await server.predict('rank', { query: 'film', documents: ['good', 'bad'] })).body, [
    sigmoid(1),
    sigmoid(-1),
  ])
  t.equal(
    (await server.predict('rank', { text: 'film', text_pair: 'good', raw_scores: true })).body,
    1,
  )
  t.match((await server.predict('rank', 'good')).body, { code: 400, message: /pairs of texts/ })
})

t.test("a text model does not see the quotes of a CSV's only column", async (t) => {
  const embed = async (text) =>
    (await server.post('/v1/embeddings', { model: 'embed', input: text })).body.data[0].embedding
  const rows = '"good, ""bad"" film"\r\ngood film\r\n'
  const { body } = await server.post(
    '/invocations?model_name=embed',
    rows,
    typed('text/csv', 'application/json'),
  )
  t.strictSame(body, [await embed('good, "bad" film'), await embed('good film')])
  t.strictNotSame(body[0], await embed('"good, ""bad"" film"'))
})
