import t from 'tap'
import { call, oneWorker, serve } from '../support/cli.js'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { checkRefusals, checkResult } from './support/results.js'
import { batchOf, serveModels, softmax } from './support/serve-models.js'
import { toyModel } from './support/text-models.js'
import { tagger, tagLogits } from './support/token-models.js'

const server = await serveModels(t, 'token_classifier', {
  plain: tagger(),
  batched: { ...tagger(), yaml: batchOf(3) },
  short: { ...tagger(), yaml: 'handler: {maxLength: 6, maxWindows: 8}' },
})
const find = async (inputs, parameters, model = 'plain') =>
  (await server.predict(model, { inputs, parameters })).body

const scoreOf = (token, label) => softmax(tagLogits[token])[label]
const [good, film, cafe] = [scoreOf('good', 1), scoreOf('film', 2), scoreOf('cafe', 3)]
const group = (entity_group, score, word, start, end) => ({ entity_group, score, word, start, end })
const cafeAt = (start) => group('PLACE', cafe, 'cafe', start, start + 4)

t.test('tokens are grouped into entities, at places that count code points', async (t) => {
  const expected = [
    group('FILM', (good + film) / 2, 'good film', 3, 12),
    group('FILM', good, 'good', 14, 18),
    group('PLACE', scoreOf('𠮷', 3), '𠮷', 19, 20),
    cafeAt(21),
  ]
  const text = '😍😍 Good films good 𠮷 Café'
  checkResult(t, (await server.predict('plain', text)).body, expected, 'a bare text')
  checkResult(t, await find([text, '', 'bad']), [expected, [], []], 'a list')
  t.strictSame([await find(''), await find([])], [[], []])
})

t.test('each strategy decides a word whose tokens disagree', async (t) => {
  const by = (aggregation_strategy) => find('films', { aggregation_strategy, ignore_labels: [] })
  const rest = scoreOf('##s', 0)
  const expected = {
    none: [
      { entity: 'I-FILM', score: film, index: 1, word: 'film', start: 0, end: 4 },
      { entity: 'O', score: rest, index: 2, word: '##s', start: 4, end: 5 },
    ],
    simple: [group('FILM', film, 'film', 0, 4), group('O', rest, '##s', 4, 5)],
    first: [group('FILM', film, 'films', 0, 5)],
    max: [group('O', rest, 'films', 0, 5)],
    average: [group('FILM', (film + scoreOf('##s', 2)) / 2, 'films', 0, 5)],
  }
  for (const [name, entities] of Object.entries(expected))
    checkResult(t, await by(name), entities, name)
  const unknown = group('O', scoreOf('other', 0), 'Zoë😍', 5, 9)
  checkResult(t, await find('cafe Zoë😍', { ignore_labels: 'PLACE' }), [unknown], 'unknown word')
})

t.test('a long text is refused, unless it is to be read in windows or cut', async (t) => {
  const text = 'cafe bad bad good film bad bad bad cafe'
  await checkRefusals(t, server, 'short', [[text, /11 tokens.* is 6.*"stride": 1.*"truncate"/]])
  const whole = [cafeAt(0), group('FILM', (good + film) / 2, 'good film', 13, 22), cafeAt(35)]
  checkResult(t, await find(text, { stride: 2 }, 'short'), whole, 'the longer entity wins')
  checkResult(t, await find(['cafe', text], { stride: 1 }, 'short'), [[cafeAt(0)], whole], 'list')
  const left = { truncate: true, truncation_direction: 'left' }
  checkResult(t, await find(text, left, 'short'), [cafeAt(35)], 'cut')
})

t.test('no token is lost or doubled where a huge text is tokenized in pieces', async (t) => {
  const found = await find('😍 cafes '.repeat(30_001).replace(' ', '    '), { stride: 10 })
  t.equal(found.length, 30_001)
  t.ok(found.every(({ start, end }, at) => start === 8 * at + 5 && end === start + 4))
})

t.test('requests share a batch, and a bad one fails alone', async (t) => {
  const [long, short, bad] = await Promise.all(
    ['bad bad cafe', 'cafe', { inputs: 5 }].map((body) => server.predict('batched', body)),
  )
  t.equal((await server.describe('batched')).batching.joined, true)
  checkResult(t, [long.body, short.body], [[cafeAt(8)], [cafeAt(0)]], 'their own entities')
  t.equal(bad.status, 400)
})

t.test('what cannot be applied is refused by name', (t) => {
  const asking = (parameters, inputs = 'good') => ({ inputs, parameters })
  return checkRefusals(t, server, 'short', [
    [asking({ aggregation_strategy: 'best' }), /aggregation_strategy must be one of none, simple/],
    [asking({ ignore_labels: [1] }), /ignore_labels must be a list of labels/],
    [asking({ stride: 4 }), /stride is 4, but a window holds 4 tokens/],
    [asking({ stride: 1, aggregation_strategy: 'none' }), /stride needs an aggregation/],
    [
      asking({ stride: 3 }, ['bad '.repeat(8), 'bad '.repeat(8)]),
      /Item 1: .*10 windows.*maxWindows/,
    ],
    [asking({ is_split_into_words: true }), /is_split_into_words/],
    [asking({ prompt_name: 'query' }), /unknown key, "prompt_name"/],
    [{ text: 'good', text_pair: 'film' }, /got a pair/],
  ])
})

t.test('Open Inference gets the entities of each text as JSON', async (t) => {
  const inputs = [{ name: 'input', datatype: 'BYTES', shape: [2], data: ['bad', 'cafe'] }]
  const url = `${server.inference}/v2/models/plain/infer`
  const [{ data }] = (await call(url, { method: 'POST', body: { inputs } })).body.outputs
  checkResult(t, data.map(JSON.parse), [[], [cafeAt(0)]], 'a row each')
})

t.test("the settings are a request's defaults, and other graphs give the same", async (t) => {
  const yaml =
    'handler: {maxLength: 4, stride: 1, aggregationStrategy: first, ignoreLabels: [O, FILM]}'
  const host = hostModels(t, 'token_classifier', {
    set: { ...tagger(), yaml },
    fixed: tagger({ length: 8 }),
    softmax: tagger({ last: 'Softmax' }),
  })
  const whole = group('PLACE', cafe, 'cafes', 9, 14)
  checkResult(t, (await host.predict('set', 'good bad cafes')).body, [whole], 'settings')
  for (const name of ['fixed', 'softmax'])
    checkResult(t, (await host.predict(name, 'bad cafe')).body, [cafeAt(4)], name)
})

t.test("a byte-level tokenizer's options decide where a token starts", async (t) => {
  // "Ġa" has the id of "good", so each starts an entity.
  const vocab = { a: 0, '<pad>': 1, '<s>': 2, '</s>': 3, Ġa: 4, Ġ: 5 }
  const offsets = { trim_offsets: true, add_prefix_space: false }
  const definition = {
    pre_tokenizer: { type: 'ByteLevel', add_prefix_space: false },
    post_processor: { type: 'RobertaProcessing', cls: ['<s>', 2], sep: ['</s>', 3], ...offsets },
    decoder: { type: 'ByteLevel' },
    model: { type: 'BPE', vocab, merges: ['Ġ a'] },
  }
  const { onnx, files } = tagger()
  const withOptions = (options) => ({
    onnx,
    files: { ...files, 'tokenizer.json': definition, 'tokenizer_config.json': options },
  })
  const host = hostModels(t, 'token_classifier', {
    prefixed: withOptions({ add_prefix_space: true }),
    untrimmed: withOptions({ trim_offsets: false }),
  })
  const at = (start, end) => group('FILM', good, ' a', start, end)
  checkResult(t, (await host.predict('prefixed', 'a a')).body, [at(0, 1), at(2, 3)], 'prefixed')
  checkResult(t, (await host.predict('untrimmed', 'a a')).body, [at(1, 3)], 'untrimmed')
})

t.test('a model or a setting that does not fit fails the load', (t) =>
  checkLoadErrors(t, 'token_classifier', [
    [{ ...tagger(), onnx: toyModel(['logits']) }, /a score for each token and class/],
    [{ ...tagger(), yaml: 'handler: {stride: 510}' }, /stride is 510/],
    [{ ...tagger(), yaml: 'handler: {prompt: a}' }, /unknown key, "prompt"/],
  ]),
)

t.test('config.json chooses the handler', async (t) => {
  const { onnx, files } = tagger()
  const all = Object.entries({ ...files, 'model.onnx': onnx })
  const folder = Object.fromEntries(all.map(([name, content]) => [`tagger/${name}`, content]))
  const own = await serve(t, ['tagger', ...oneWorker], { files: folder })
  checkResult(t, (await own.predict('tagger', 'cafe')).body, [cafeAt(0)], 'entities')
})
