// The routes of Text Embeddings Inference and of Hugging Face's Inference API, and token ids as inputs.
import { encode } from 'gpt-tokenizer/encoding/cl100k_base'
import t from 'tap'
import { channelMeans, solid } from '../../handlers/support/image-models.js'
import { checkClose, softmax } from '../../handlers/support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { serve } from '../../support/cli.js'
import { modelFolder } from '../../support/files.js'
import { typed, withCalls } from './support.js'

const textModel = (name, handler, onnx, settings = '{}', files = {}) =>
  modelFolder(name, {
    handler,
    onnx,
    files: { ...tokenizerFiles, 'tokenizer_config.json': { model_max_length: 32 }, ...files },
    yaml: `minWorkers: 1\nmaxWorkers: 1\nhandler: ${settings}`,
  })
const stFile = 'config_sentence_transformers.json'
/** Its logit is the number of "good" less that of "bad". */
const ranking = toyModel(['logits'], {
  sentiment: [countsOf('good').map((it, at) => it - countsOf('bad')[at])],
})
const counting = toyModel(['sentence_embedding'])
const oneOfEach = {
  ...textModel('embed', 'text_embedding', counting, '{ normalize: false, matryoshka: true }', {
    [stFile]: { prompts: { query: 'cafe ' } },
  }),
  ...textModel('rank', 'cross_encoder', ranking, '{}', {
    [stFile]: { activation_fn: 'torch.nn.modules.linear.Identity' },
  }),
  ...textModel('mood', 'text_classifier', toyModel(['logits']), '{}', {
    'index_to_name.json': { 0: '7', 1: 'glad' },
  }),
  ...modelFolder('colour', {
    handler: 'image_classifier',
    onnx: channelMeans,
    files: { 'index_to_name.json': { 0: 'red', 1: 'green', 2: 'blue' } },
    yaml: 'minWorkers: 1\nmaxWorkers: 1',
  }),
}
const others = {
  ...textModel('first', 'text_embedding', counting),
  ...textModel('second', 'text_embedding', counting, '{ prompt: "cafe " }'),
  ...textModel('sure', 'text_classifier', toyModel(['logits'], { last: 'Softmax' })),
  ...modelFolder('own', {
    handler: `export default { handle: (all) => all.map(({ body }) => body === 'throw' ? new Error('No.') : [3, 4]) }`,
  }),
  ...modelFolder('stuck', {
    handler: 'export default { handle: () => new Promise(() => {}) }',
    yaml: 'minWorkers: 1\nmaxWorkers: 1\nbatchSize: 1\njobQueueSize: 1',
  }),
}
const start = async (files) => {
  const folders = new Set(Object.keys(files).map((path) => path.split('/')[0]))
  return withCalls(await serve(t, [...folders], { files }))
}
const [server, several] = await Promise.all([start(oneOfEach), start(others)])
const post = async (...args) => (await server.post(...args)).body
const hubClient = { headers: { 'user-agent': 'unknown/None; hf_hub/2.8.0; python/3.11.7' } }

const vectorOf = (text) => countsOf(`[CLS] ${text} [SEP]`)
const unit = (vector) => vector.map((it) => it / Math.hypot(...vector))
const sigmoid = (logit) => 1 / (1 + Math.exp(-logit))
const long = `good ${'film '.repeat(40)}bad`
const invalid = (error) => ({ status: 422, body: { error, error_type: 'Validation' } })

t.test('/embed', async (t) => {
  const one = await post('/embed', { inputs: 'good film' })
  t.equal(one.length, 1)
  checkClose(t, one[0], unit(vectorOf('good film')), 'length 1, whatever the handler says')
  const embed = (more) => post('/embed', { normalize: false, ...more })
  const texts = Array.from({ length: 100 }, (_, at) => `${'good '.repeat(at % 20)}bad`)
  t.strictSame(await embed({ inputs: texts }), texts.map(vectorOf))
  t.strictSame(await embed({ inputs: 'bad', prompt_name: 'query' }), [vectorOf('cafe bad')])
  t.strictSame(await embed({ inputs: long, truncate: true, truncation_direction: 'Left' }), [
    vectorOf(`${'film '.repeat(29)}bad`),
  ])
  t.strictSame(await embed({ inputs: 'good', dimensions: 4 }), [[0, 0, 1, 1]])
  const [cut] = await embed({ inputs: 'good', dimensions: 4, normalize: true })
  checkClose(t, cut, unit([0, 0, 1, 1]), 'it is cut before it is normalized')
  t.strictSame(await post('/embed?normalize=false', { inputs: 'bad' }), [vectorOf('bad')])
  const { body } = await several.post('/embed', { model: 'first', inputs: 'bad', normalize: false })
  t.strictSame(body, [vectorOf('bad')], "it also outranks the model's own normalization")
})

t.test("/embed takes the model's own token ids, and no others", async (t) => {
  const embed = (inputs, more) => server.post('/embed', { inputs, normalize: false, ...more })
  t.strictSame((await embed([2, 4, 6, 3])).body, [vectorOf('good film')])
  t.strictSame((await embed([[2, 5, 3], 'good'])).body, [vectorOf('bad'), vectorOf('good')])
  for (const ids of [[4, 6], [2, 99, 3], [2], encode('good film')])
    t.match(await embed(ids), invalid(/not what this model's tokenizer gives/), String(ids))
  for (const ids of [[2, -1, 3], [2, 4.5, 3], [[]], [[[2]]]])
    t.match(await embed(ids), invalid(/Expected token ids/))
  t.match(await embed(new Array(40_000).fill(4)), invalid(/40000 token ids, and the limit/))
  t.match(await embed([2, 4, 3], { prompt_name: 'query' }), invalid(/prompt cannot be added/))
})

t.test("/v1/embeddings takes tiktoken's ids, and no others", async (t) => {
  const embed = (input, model = 'embed') => server.post('/v1/embeddings', { model, input })
  const texts = ['good film', 'Bad 𠮷 <|endoftext|>', '']
  const ids = texts.slice(0, 2).map((it) => encode(it, { disallowedSpecial: new Set() }))
  const { body: wanted } = await embed(texts)
  for (const model of ['embed', 'text-embedding-ada-002', 'text-embedding-3-small'])
    t.strictSame((await embed([...ids, ''], model)).body, wanted, model)
  t.strictSame((await embed(ids[0])).body.data, wanted.data.slice(0, 1))

  const rejections = [
    [[2, 4, 6, 3], /seem to be this model's own.*\/embed/],
    [[...encode('go'), ...encode('od')], /not what tiktoken's cl100k_base gives/],
    // GPT-2's ids for a sentence, and RoBERTa's special tokens.
    [[14539, 871, 11, 2683, 11, 13326, 290, 4046, 423, 645, 21360, 13], /not what tiktoken's/],
    [[0, ...encode('good'), 2], /not what tiktoken's/],
    [[150_000], /not what tiktoken's cl100k_base gives/],
    [encode('𠮷').slice(0, -1), /not what tiktoken's cl100k_base gives/],
    [encode('film '.repeat(400)), /402 tokens, and the model's limit is 32/],
    [new Array(8000).fill(encode(' '.repeat(128))[0]), /over 500000 characters/],
  ]
  for (const [input, message] of rejections)
    t.match(await embed([input]), { status: 400, body: { error: { message } } }, String(message))

  t.strictSame((await embed([...ids, ''])).body, wanted, 'half a character leaves nothing behind')

  const elsewhere = (model) => several.post('/v1/embeddings', { model, input: [ids[0]] })
  checkClose(
    t,
    (await elsewhere('second')).body.data[0].embedding,
    unit(vectorOf('cafe good film')),
  )
  t.match(await elsewhere('own'), { status: 400, text: /built-in embedding handler/ })
  t.match(await elsewhere('text-embedding-ada-002'), { status: 400, text: /must name a model/ })
})

t.test('/similarity', async (t) => {
  const inputs = { source_sentence: 'good', sentences: ['good', 'bad', long] }
  t.match(await server.post('/similarity', { inputs }), invalid(/^sentences\[2\]: .*44 tokens/))
  const cosines = await post('/similarity', { inputs, parameters: { truncate: true } })
  checkClose(t, cosines, [1, 2 / 3, 3 / Math.sqrt(3 * (3 + 29 ** 2))])
})

t.test('/rerank', async (t) => {
  const request = { query: 'film', texts: ['bad', 'good good'] }
  const ranked = [
    { index: 1, score: sigmoid(2) },
    { index: 0, score: sigmoid(-1) },
  ]
  t.strictSame(await post('/rerank', request), ranked, "a sigmoid, whatever the model's files say")
  t.strictSame(await post('/', request), ranked)
  t.strictSame(await post('/rerank', { ...request, raw_scores: true, return_text: true }), [
    { index: 1, score: 2, text: 'good good' },
    { index: 0, score: -1, text: 'bad' },
  ])
  t.match(await server.post('/rerank', { query: 'a', texts: [long] }), invalid(/limit is 32/))
  t.match(await post('/rerank', { query: 'a', documents: ['good'] }), {
    results: [{ relevance_score: 1 }],
  })
  t.match(await server.post('/rerank', { query: 'a', documents: [long] }), {
    status: 400,
    body: { error: { type: 'invalid_request_error' } },
  })
})

t.test('/predict', async (t) => {
  const [glad, seven] = softmax([2, 0])
  const found = await post('/predict', { inputs: 'good' })
  t.strictSame(
    found.map(({ label }) => label),
    ['glad', '7'],
  )
  checkClose(
    t,
    found.map(({ score }) => score),
    [glad, seven],
  )
  const raw = (inputs, more) => post('/predict', { inputs, raw_scores: true, ...more })
  const logits = (glad, seven) => [
    { label: 'glad', score: glad },
    { label: '7', score: seven },
  ]
  t.strictSame(await raw(['good', 'bad']), logits(2, 1), 'two texts are a pair')
  t.strictSame(await raw([['good'], ['good', 'good']]), [logits(2, 0), logits(4, 0)])
  t.strictSame(await raw(long, { truncate: true }), logits(2, 0))
  t.strictSame(await post('/predict', { model: 'rank', inputs: ['film', 'good'] }), [
    { label: 'LABEL_0', score: sigmoid(1) },
  ])
  t.match(await several.post('/predict', { inputs: 'a', raw_scores: true }), invalid(/no logits/))
})

t.test('/tokenize', async (t) => {
  const tokenize = (more) => post('/tokenize', { model: 'embed', ...more })
  const token = (id, text, start, stop) => ({ id, text, special: false, start, stop })
  const special = (id, text) => ({ id, text, special: true, start: null, stop: null })
  t.strictSame(await tokenize({ inputs: '𠮷 Films' }), [
    [
      special(2, '[CLS]'),
      token(10, '𠮷', 0, 4),
      token(6, 'Film', 5, 9),
      token(7, 's', 9, 10),
      special(3, '[SEP]'),
    ],
  ])
  t.strictSame(
    await tokenize({ inputs: ['bad', ''], add_special_tokens: false, prompt_name: 'query' }),
    [[token(8, 'cafe', 0, 4), token(5, 'bad', 5, 8)], [token(8, 'cafe', 0, 4)]],
  )
  for (const model of ['embed', 'rank', 'mood'])
    t.equal((await tokenize({ model, inputs: long }))[0].length, 44, model)
  t.match(await tokenize({ inputs: 'a'.repeat(200_000) }), { error: /200000 characters/ })
})

t.test('/info and /health', async (t) => {
  t.hasStrict((await server.get('/info?model=embed')).body, {
    model_id: 'embed',
    model_dtype: 'float32',
    model_type: { embedding: { pooling: 'in the model' } },
    max_input_length: 32,
    auto_truncate: false,
  })
  t.strictSame((await server.get('/hf-inference/models/mood/info')).body.model_type, {
    classifier: { id2label: { 0: '7', 1: 'glad' }, label2id: { 7: 0, glad: 1 } },
  })
  t.match((await server.get('/info?model=rank')).body.model_type, { reranker: Object })
  t.match(await server.get('/info'), invalid(/Several models fit: embed, mood, rank/))
  t.hasStrict(await server.get('/health'), { status: 200, text: '' })
  t.equal((await server.get('/hf-inference/models/embed/health')).status, 200)
  t.equal((await server.get('/hf-inference/models/absent/health')).status, 404)
})

t.test('a model is named in the body, the query or the path', async (t) => {
  const inputs = 'bad'
  t.match(await several.post('/embed', { inputs }), invalid(/fit: first, second.*"model"/))
  for (const [path, model] of [
    ['/embed', 'org/second'],
    ['/embed?model=second'],
    ['/hf-inference/models/second/embed'],
    ['/hf-inference/models/second'],
    ['/?model=second'],
    ['/', 'second'],
  ]) {
    const { body } = await several.post(path, { inputs, model })
    checkClose(t, body[0], unit(vectorOf('cafe bad')), path)
  }
  checkClose(t, (await several.post('/embed?model=own', { inputs })).body[0], [0.6, 0.8])
  const twice = { inputs, model: 'first' }
  t.match(await several.post('/embed?model=second', twice), invalid(/different values/))
  t.match(await several.post('/hf-inference/models/second/embed', twice), invalid(/path names/))
})

t.test('errors', async (t) => {
  const backend = (error) => ({ status: 424, body: { error, error_type: 'Backend' } })
  const cases = [
    ['/embed', { inputs: ['good', long] }, invalid(/^inputs\[1\]: .*44 tokens.*"truncate"/)],
    ['/embed', { inputs: [] }, { status: 400, body: { error_type: 'Empty' } }],
    ['/embed', {}, invalid(/"inputs" must be/)],
    ['/embed', '{"inputs"', invalid(/JSON/)],
    ['/embed', { inputs: 'a', colour: 1 }, invalid(/unknown key, "colour"/)],
    ['/embed', { inputs: 'a', dimensions: 12 }, invalid(/11 dimensions, not 12/)],
    ['/embed', { inputs: 'a', encoding_format: 'base64' }, invalid(/encoding_format/)],
    ['/embed', { inputs: 'a', prompt_name: 'b' }, invalid(/only the prompts query/)],
    ['/embed', { inputs: 'a', model: 'absent' }, { status: 404, body: { error: /absent/ } }],
    ['/embed', { inputs: 'a', model: 'mood' }, backend(/mood is no text embedding model/)],
    ['/predict', { inputs: ['a', 'b', 'c'] }, invalid(/read as a pair/)],
    ['/predict', { inputs: long }, invalid(/44 tokens/)],
    ['/predict', { inputs: 'a', model: 'colour' }, backend(/no text classifier/)],
    ['/tokenize', { inputs: [1], model: 'embed' }, invalid(/must be a text/)],
    ['/', { inputs: { question: 'a', context: 'b' } }, backend(/No model for question-answering/)],
    ['/', { inputs: 'a' }, invalid(/Several models fit: embed, mood\./)],
  ]
  for (const [path, body, wanted] of cases)
    t.match(await server.post(path, body), wanted, `${path} ${JSON.stringify(body).slice(0, 60)}`)
  t.match(await several.post('/embed?model=own', { inputs: 'throw' }), backend(/No\./))
  const cut = { inputs: 'a', dimensions: 4 }
  t.match(await several.post('/embed?model=first', cut), invalid(/matryoshka/))
})

t.test('a full queue is 429', async (t) => {
  const leaving = new AbortController()
  const send = () => several.post('/embed?model=stuck', { inputs: 'a' }, { signal: leaving.signal })
  const first = await Promise.any(Array.from({ length: 5 }, send))
  leaving.abort()
  t.match(first, { status: 429, body: { error_type: 'Overloaded' } })
  t.ok(first.headers.has('retry-after'))
})

t.test('the root finds the model by what the request holds', async (t) => {
  const [vector] = await post('/', { inputs: 'good' }, hubClient)
  checkClose(t, vector, unit(vectorOf('good')))
  const parameters = { top_k: 1, function_to_apply: 'none' }
  t.strictSame(await post('/', { inputs: 'good', parameters }, hubClient), [
    [{ label: 'glad', score: 2 }],
  ])
  t.match(await server.post('/', { inputs: 'a', parameters: { b: 1 } }, hubClient), invalid(/"b"/))
  checkClose(t, await post('/', { inputs: { source_sentence: 'a', sentences: ['a'] } }), [1])

  t.equal((await post('/', { inputs: '// code, not the base64 of an MP3' }, hubClient)).length, 1)
  const image = await solid([0, 255, 0])
  t.match(await post('/', image), { length: 3, 0: { label: 'green', score: Number } })
  const upload = new FormData()
  upload.set('file', new Blob([image]))
  t.match(await post('/', upload), { 0: { label: 'green' } }, 'in a form')
  t.match(await post('/', { inputs: image.toString('base64'), parameters: { top_k: 1 } }), {
    length: 1,
    0: { label: 'green' },
  })
  t.match(await post('/?model=mood', 'good', typed('text/plain')), [[{ label: 'glad' }]])
})

t.test("/predictions has huggingface_hub's shapes for that client alone", async (t) => {
  const predict = async (...args) => (await server.predict(...args)).body
  const request = { inputs: 'good', parameters: {} }
  t.match(await predict('mood', request), { glad: Number, 7: Number })
  t.match(await predict('mood/1.0', request, hubClient), [[{ label: 'glad' }, { label: '7' }]])
  t.strictSame(await predict('embed', { inputs: 'good' }, hubClient), vectorOf('good'))
  t.strictSame(await predict('embed', { inputs: ['good'] }, hubClient), [vectorOf('good')])
  const normalized = await predict('embed', { inputs: 'good', normalize: true }, hubClient)
  checkClose(t, normalized, unit(vectorOf('good')))
  t.strictSame(await post('/embed/predict', 'good'), vectorOf('good'), "TorchServe's older path")
  t.match(await predict('embed?route_options=1', 'good'), { code: 400, message: /unknown key/ })
})
