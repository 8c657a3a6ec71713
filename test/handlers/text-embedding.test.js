import t from 'tap'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { asCurl, batchOf, checkClose, form, serveModels } from './support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel, vocabulary } from './support/text-models.js'

const perToken = toyModel(['last_hidden_state'])

function model(onnx, files = {}, yaml = '') {
  return { onnx, files: { ...tokenizerFiles, ...files }, yaml }
}

/** A model whose vector counts the tokens that it was given. */
function counting(files, settings = '', options = {}) {
  return model(toyModel(['counts'], options), files, `handler: {normalize: false, ${settings}}`)
}

function modules(...kinds) {
  const list = ['Transformer', ...kinds].map((kind, index) => ({
    path: `${index}_${kind}`,
    type: `sentence_transformers.models.${kind}`,
  }))
  return { 'modules.json': list }
}

function pooled(config, ...more) {
  return model(perToken, { ...modules('Pooling', ...more), '1_Pooling/config.json': config })
}

const withFiles = (base, files) => ({ ...base, files: { ...base.files, ...files } })
const saved = (config) => ({ 'config_sentence_transformers.json': config })
const prompted = saved({
  prompts: { query: 'cafe bad ', document: null },
  default_prompt_name: 'query',
})

const scaled = (values, factor) => values.map((value) => value * factor)
const unit = (values) => scaled(values, 1 / Math.hypot(...values))

const mixedTexts = ['good', '', 'bad films', 'good bad film cafe', 'film '.repeat(40), 'bad']
const graphs = {
  masked: toyModel(['mixed']),
  int32: toyModel(['mixed'], { type: 'int32', inputs: ['input_ids', 'attention_mask'] }),
  unmasked: toyModel(['mixed'], { inputs: ['input_ids'] }),
}
const batched = Object.entries(graphs).map(([name, onnx]) => [
  name,
  model(onnx, {}, batchOf(mixedTexts.length)),
])
const server = await serveModels(t, 'text_embedding', {
  counts: counting({}, 'maxTexts: 3'),
  alone: model(graphs.masked, {}, 'batchSize: 1'),
  ...Object.fromEntries(batched),
})
const embed = async (...request) => (await server.predict('counts', ...request)).body
const goodFilms = countsOf('[CLS] good film ##s [SEP]')

t.test('a text gives a vector, however it is sent', async (t) => {
  const text = 'Good films'
  const ways = {
    'as text': [text],
    'as bytes': [Buffer.from(text)],
    'as UTF-16': [Buffer.from(`\ufeff${text}`, 'utf16le')],
    'as curl sends it': [text, asCurl],
    'as a JSON string': [JSON.stringify(text), { headers: { 'content-type': 'application/json' } }],
    'as JSON from curl': [JSON.stringify({ inputs: text }), asCurl],
    'under input': [{ input: text, model: 'ignored' }],
    'beside keys that change nothing': [
      {
        id: 7,
        inputs: text,
        text: null,
        parameters: {},
        user: 'u',
        options: { wait_for_model: true },
      },
    ],
    'under text': [{ text }],
    'under data': [{ data: text }],
    'as a form field': [new URLSearchParams({ text })],
    'as an uploaded file': [form({ upload: new Blob([text]) })],
  }
  for (const [way, request] of Object.entries(ways))
    t.strictSame(await embed(...request), goodFilms, way)
})

t.test('a text from curl that merely looks like a form is a text', async (t) => {
  t.strictSame(await embed('text', asCurl), countsOf('[CLS] [UNK] [SEP]'))
  t.strictSame(await embed('good=bad', asCurl), countsOf('[CLS] good [UNK] bad [SEP]'))
})

t.test('a list gives a list', async (t) => {
  t.strictSame(await embed(['good films', '']), [goodFilms, countsOf('[CLS] [SEP]')])
  t.strictSame(await embed({ inputs: ['good films'] }), [goodFilms])
  t.strictSame(await embed([]), [])
})

t.test("text is normalised as by Python's tokenizers", async (t) => {
  t.strictSame(await embed('CAFÉ go\0od ΟΣ bad𠮷'), countsOf('[CLS] cafe good οσ bad 𠮷 [SEP]'))
})

t.test('what is not text gets a 400 that says why', async (t) => {
  const cases = [
    [{ sentence: 'good' }, /under "inputs", but got {"sentence":"good"}/],
    [Buffer.from('{"inputs": "good'), /not valid JSON.*text\/plain/],
    [['good', 7], /but got 7/],
    [{ inputs: null }, /but got {"inputs":null}/],
    [Buffer.from([0x89, 0xff]), /UTF-8/],
    [{ inputs: 'good', colour: 'green' }, /unknown key, "colour"/],
    [{ inputs: 'good', parameters: { truncation: true } }, /unknown key, "truncation"/],
    [{ inputs: 'good', parameters: 5 }, /"parameters"/],
    [{ inputs: 'good', text: 'bad' }, /"inputs" and "text"/],
    [{ inputs: { text: 'good', raw_scores: true } }, /unknown key, "raw_scores"/],
    [{ inputs: 'good', truncate: true, parameters: { truncate: false } }, /"truncate" twice/],
    [{ inputs: 'good', options: { truncate: true } }, /options must be/],
    [{ inputs: 'good', prompt_name: 'query' }, /prompt_name is "query", but the model has no/],
    [['good', { text: 'bad', prompt_name: 'query' }], /Item 1 has an unknown key, "prompt_name"/],
    [form({ text: 'good', colour: 'green' }), /unknown key, "colour"/],
    [['a', 'b', 'c', 'd'], /4 texts, and the limit is 3/],
  ]
  for (const [body, message] of cases) {
    t.match(await server.predict('counts', body), { status: 400, body: { message } })
  }
})

t.test("pooling follows the model's files", async (t) => {
  const counts = countsOf('[CLS] good good [SEP]')
  const [first, last] = [countsOf('[CLS]'), countsOf('[SEP]')]
  const byPosition = countsOf('[CLS] good good good good good [SEP] [SEP] [SEP] [SEP]')
  const wholeModel = toyModel(['last_hidden_state', 'sentence_embedding'])
  const cases = {
    no_files: [model(perToken), unit(counts)],
    mean: [pooled({ pooling_mode_mean_tokens: true }), scaled(counts, 1 / 4)],
    normalised: [pooled({ pooling_mode: 'mean' }, 'Normalize'), unit(counts)],
    cls: [pooled({ pooling_mode_cls_token: true, pooling_mode_mean_tokens: false }), first],
    max: [pooled({ pooling_mode_max_tokens: true }), countsOf('[CLS] good [SEP]')],
    root: [pooled({ pooling_mode: 'mean_sqrt_len_tokens' }), scaled(counts, 1 / 2)],
    weighted: [pooled({ pooling_mode: 'weightedmean' }), scaled(byPosition, 1 / 10)],
    joined: [pooled({ pooling_mode: ['lasttoken', 'cls'] }), [...last, ...first]],
    setting: [{ ...pooled({ pooling_mode: 'cls' }), yaml: 'handler: {pooling: lasttoken}' }, last],
    in_graph: [model(wholeModel, modules('Pooling', 'Dense')), counts],
    shortened: [
      withFiles(pooled({}, 'Normalize'), saved({ truncate_dim: 3 })),
      unit(counts).slice(0, 3),
    ],
    rescaled: [
      model(perToken, saved({ truncate_dim: 4 }), 'handler: {normalize: true}'),
      unit(counts.slice(0, 4)),
    ],
    dense_last: [model(wholeModel, modules('Pooling', 'Normalize', 'Dense')), counts],
    causal: [model(perToken, { 'config.json': { architectures: ['Qwen3ForCausalLM'] } }), last],
    past_prompt: [
      withFiles(
        pooled({ include_prompt: false, pooling_mode: ['mean', 'weightedmean'] }),
        prompted,
      ),
      [
        ...scaled(countsOf('good good [SEP]'), 1 / 3),
        ...scaled(countsOf(`${'good '.repeat(4 + 5)}${'[SEP] '.repeat(6)}`), 1 / 15),
      ],
    ],
    version_6: [
      withFiles(pooled({ embedding_dimension: 11, pooling_mode: 'cls', include_prompt: true }), {
        ...saved({
          model_type: 'SentenceTransformer',
          __version__: {},
          prompts: { query: '' },
          default_prompt_name: null,
          similarity_fn_name: 'cosine',
        }),
        'sentence_bert_config.json': {
          transformer_task: 'feature-extraction',
          modality_config: { text: { method: 'forward', method_output_name: 'last_hidden_state' } },
          module_output_name: 'token_embeddings',
        },
      }),
      first,
    ],
    half: [model(toyModel(['half'])), unit(counts)],
  }
  const models = Object.entries(cases).map(([name, [files]]) => [name, files])
  const host = hostModels(t, 'text_embedding', Object.fromEntries(models))
  for (const [name, [, expected]] of Object.entries(cases)) {
    checkClose(t, (await host.predict(name, 'good good')).body, expected, name)
  }
  t.hasStrict((await host.describe('joined')).handlerSettings, {
    pooling: ['lasttoken', 'cls'],
    normalize: false,
    dimensions: 2 * vocabulary.length,
    maxLength: 512,
  })
})

t.test(
  'with truncate, a long text is cut at the limit, and keeps its special tokens',
  async (t) => {
    const limit = (length, more) => ({
      'tokenizer_config.json': { model_max_length: length, ...more },
    })
    const sentenceLimit = { ...limit(9), 'sentence_bert_config.json': { max_seq_length: 5 } }
    const roberta = { model_type: 'roberta', max_position_embeddings: 7, pad_token_id: 1 }
    const prompts = { prompts: { query: 'cafe ' }, default_prompt_name: 'query' }
    const cases = {
      sentence_limit: [counting(sentenceLimit), 'good film film'],
      tokenizer_limit: [counting(limit(4)), 'good film'],
      positions: [counting({ 'config.json': roberta }), 'good film film'],
      setting: [counting(sentenceLimit, 'maxLength: 4'), 'good film'],
      left: [counting(limit(4, { truncation_side: 'left' })), 'film bad'],
      prompt: [
        counting({ ...limit(4), 'config_sentence_transformers.json': prompts }),
        'cafe good',
      ],
      old_name: [counting({ 'sentence_roberta_config.json': { max_seq_length: 4 } }), 'good film'],
      call_limit: [
        counting({
          'sentence_bert_config.json': { processing_kwargs: { text: { max_length: 4 } } },
        }),
        'good film',
      ],
      fixed: [counting({}, '', { length: 4 }), 'good film'],
    }
    const models = Object.entries(cases).map(([name, [files]]) => [name, files])
    const host = hostModels(t, 'text_embedding', Object.fromEntries(models))
    const text = `good ${' '.repeat(3000)}${'film '.repeat(200_000)}bad`
    for (const [name, [, kept]] of Object.entries(cases)) {
      t.strictSame(
        (await host.predict(name, { text, truncate: true })).body,
        countsOf(`[CLS] ${kept} [SEP]`),
        name,
      )
    }
    t.strictSame(
      (await host.predict('fixed', '')).body,
      countsOf('[CLS] [SEP]'),
      'padded to the fixed length',
    )
  },
)

t.test('texts of mixed lengths get the same vectors together as alone', async (t) => {
  const embedAll = (name) => Promise.all(mixedTexts.map((text) => server.predict(name, { text })))
  const expected = (await embedAll('alone')).flatMap(({ body }) => body)
  checkClose(t, expected.slice(0, vocabulary.length), unit(countsOf('[CLS] good [SEP]')), 'alone')
  for (const name of Object.keys(graphs)) {
    const responses = await embedAll(name)
    checkClose(
      t,
      responses.flatMap(({ body }) => body),
      expected,
      name,
    )
    if (name !== 'unmasked')
      t.ok(
        responses.some(({ batchSize }) => batchSize > 1),
        'ran together',
      )
  }
  checkClose(t, (await server.predict('alone', mixedTexts)).body.flat(), expected, 'as one list')
})

t.test('a model that would give other vectors than in Python fails the load', (t) =>
  checkLoadErrors(t, 'text_embedding', [
    [{ onnx: perToken }, /has no tokenizer\.json/],
    [model(perToken, { 'tokenizer.json': { model: {} } }), /tokenizer\.json cannot be used/],
    [pooled({}, 'Dense'), /lists Dense.*sentence_embedding/],
    [model(perToken, modules('Pooling')), /no 1_Pooling\/config\.json/],
    [
      pooled({ pooling_mode: 'median' }),
      /1_Pooling\/config\.json: pooling_mode must be one of cls/,
    ],
    [pooled({ pooling_mode_median_tokens: true }), /unknown key, "pooling_mode_median_tokens"/],
    [model(perToken, saved({ model_type: 'SparseEncoder' })), /model_type must be.*SparseEncoder/],
    [model(perToken, { 'sentence_bert_config.json': { query_length: 8 } }), /query_length must/],
    [
      withFiles(counting(prompted), { '1_Pooling/config.json': { include_prompt: false } }),
      /include_prompt: false/,
    ],
    [
      counting({}, 'maxLength: 9', { length: 8 }),
      /"maxLength" is 9, but the model takes at most 8/,
    ],
    [model(toyModel(['mixed'], { length: 8 })), /one length only/],
    [model(toyModel(['mixed'], { inputs: ['input_ids', 'task_id'] })), /cannot fill .* task_id/],
  ]),
)
