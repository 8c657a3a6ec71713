import t from 'tap'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { batchOf, checkClose, form, serveModels, softmax } from './support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from './support/text-models.js'

const sigmoid = (score) => 1 / (1 + Math.exp(-score))

/** By default, "bad" adds 1 to the first logit and "good" adds 2 to the second. */
function model({ onnx = toyModel(['logits']), yaml, ...config } = {}) {
  const labels = { id2label: { 0: 'negative', 1: 'positive' }, ...config }
  return { onnx, yaml, files: { ...tokenizerFiles, 'config.json': labels } }
}

function checkResponse(t, response, labels, probabilities) {
  t.strictSame(Object.keys(response), labels)
  checkClose(t, Object.values(response), probabilities, 'probabilities')
}

const revealing = (output) => ({
  onnx: toyModel([output]),
  files: tokenizerFiles,
  yaml: 'handler: {activation: none, maxLength: 8, truncate: true}',
})
const server = await serveModels(t, 'text_classifier', {
  batched: model({ yaml: batchOf(3) }),
  whole: revealing('counts'),
  second: revealing('second'),
})

t.test('the activation is the one that transformers would choose', async (t) => {
  const oneLogit = toyModel(['logits'], { sentiment: [countsOf('good')] })
  const host = hostModels(t, 'text_classifier', {
    single: model(),
    multi: model({ problem_type: 'multi_label_classification' }),
    one_logit: model({ onnx: oneLogit, id2label: { 0: 'relevant' } }),
    regression: model({ onnx: oneLogit, id2label: { 0: 'stars' }, problem_type: 'regression' }),
    stated: model({ sentence_transformers: { activation_fn: 'torch.nn.Sigmoid' } }),
    best_only: model({ yaml: 'handler: {topK: 1}' }),
  })
  const classify = async (name) => (await host.predict(name, 'good good good bad')).body
  checkResponse(t, await classify('single'), ['positive', 'negative'], softmax([6, 1]))
  checkResponse(t, await classify('multi'), ['positive', 'negative'], [6, 1].map(sigmoid))
  checkResponse(t, await classify('stated'), ['positive', 'negative'], [6, 1].map(sigmoid))
  checkResponse(t, await classify('one_logit'), ['relevant'], [sigmoid(3)])
  checkResponse(t, await classify('regression'), ['stars'], [3])
  checkResponse(t, await classify('best_only'), ['positive'], softmax([6, 1]).slice(0, 1))
})

t.test('each text of a batch or a list gets its own response', async (t) => {
  const [list, single, rejected] = await Promise.all(
    [['bad bad film', 'good'], 'good films good cafe good', { text: 5 }].map((body) =>
      server.predict('batched', body),
    ),
  )
  checkResponse(t, list.body[0], ['negative', 'positive'], softmax([2, 0]))
  checkResponse(t, list.body[1], ['positive', 'negative'], softmax([2, 0]))
  checkResponse(t, single.body, ['positive', 'negative'], softmax([6, 0]))
  t.equal(rejected.status, 400)
})

t.test('a pair is one input, and its longer text is cut first', async (t) => {
  const tokens = async (name, body) => Object.values((await server.predict(name, body)).body)
  const pair = { text: 'good good', text_pair: 'bad '.repeat(9) }
  const kept = countsOf('[CLS] good good [SEP] bad bad bad [SEP]')
  t.strictSame(await tokens('whole', pair), kept)
  t.strictSame(await tokens('whole', form(pair)), kept)
  t.strictSame(
    (await tokens('whole', { inputs: [[pair.text, pair.text_pair]] })).map(Object.values),
    [kept],
  )
  t.strictSame(await tokens('second', pair), countsOf('bad bad bad [SEP]'))
  t.strictSame(
    await tokens('whole', { text: 'good '.repeat(9), text_pair: 'bad' }),
    countsOf('[CLS] good good good good [SEP] bad [SEP]'),
  )
})

t.test('a model with scores per token is not a text classifier', (t) =>
  checkLoadErrors(t, 'text_classifier', [
    [model({ onnx: toyModel(['mixed']) }), /one score per class/],
  ]),
)
