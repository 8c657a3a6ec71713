import t from 'tap'
import { call, oneWorker, serve, set } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { workflowFolder } from '../support/workflows.js'
import { checkRefusals, checkResult } from './support/results.js'
import { batchOf, serveModels, softmax } from './support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from './support/text-models.js'

/** In the text and the hypothesis together, "bad" counts against and "good" twice for entailment. */
function model({ labels = ['contradiction', 'neutral', 'entailment'], last, yaml } = {}) {
  const weights = { contradiction: 'bad', neutral: 'film', entailment: 'good good' }
  const sentiment = labels.map((label) => countsOf(weights[label.toLowerCase()] ?? ''))
  const files = { ...tokenizerFiles, 'config.json': { id2label: { ...labels } } }
  return { onnx: toyModel(['logits'], { sentiment, last }), files, yaml }
}

const server = await serveModels(t, 'text_classifier', {
  nli: model({ yaml: 'handler: {maxLength: 12, maxTexts: 6, maxCharacters: 200}' }),
  batched: model({ yaml: batchOf(2) }),
  reversed: model({ labels: ['ENTAILMENT', 'NEUTRAL', 'CONTRADICTION'] }),
  sentiment: model({ labels: ['negative', 'positive'] }),
  softmax: model({ last: 'Softmax' }),
})
const classify = async (inputs, parameters, name = 'nli') =>
  (await server.predict(name, { inputs, parameters })).body

const sigmoid = (logit) => 1 / (1 + Math.exp(-logit))
const candidate_labels = ['bad', 'good']
const ranked = (sequence, scores = softmax([2, 0])) => ({
  sequence,
  labels: ['good', 'bad'],
  scores,
})

t.test('the labels come best first, and their scores add up to 1', async (t) => {
  checkResult(t, await classify('film', { candidate_labels }), ranked('film'), 'a list of labels')
  const inQuery = await server.predict('nli?candidate_labels=bad,%20good,', 'film')
  checkResult(t, inQuery.body, ranked('film'), 'with commas, in the query')
  const texts = ['film', 'cafe']
  const each = texts.map((text) => ranked(text))
  checkResult(t, await classify(texts, { candidate_labels }), each, 'a list of texts')

  const inputs = [{ name: 'input', datatype: 'BYTES', shape: [2], data: texts }]
  const body = { inputs, parameters: { candidate_labels: 'bad,good' } }
  const response = await call(`${server.inference}/v2/models/nli/infer`, { method: 'POST', body })
  checkResult(t, response.body.outputs[0].data.map(JSON.parse), each, 'in Open Inference')
})

t.test('with multi_label or one label, each is weighed against its contradiction', async (t) => {
  const parameters = { candidate_labels, multi_label: true }
  for (const name of ['nli', 'reversed'])
    checkResult(
      t,
      await classify('bad', parameters, name),
      ranked('bad', [1, -2].map(sigmoid)),
      name,
    )
  const alone = { sequence: 'film', labels: ['good'], scores: [sigmoid(2)] }
  checkResult(t, await classify('film', { candidate_labels: 'good' }), alone, 'one label')
  const twice = { candidate_labels, hypothesis_template: '{0} {{}} {0}' }
  checkResult(t, await classify('film', twice), ranked('film', softmax([4, 0])), 'a template')
})

t.test('only the text is cut, and only when that is asked for', async (t) => {
  const text = `${'bad '.repeat(9)}good`
  const parameters = { candidate_labels, multi_label: true, truncate: true }
  // The hypothesis has five tokens, which leaves four for the text.
  checkResult(t, await classify(text, parameters), ranked(text, [-2, -5].map(sigmoid)), 'right')
  const left = await classify(text, { ...parameters, truncation_direction: 'left' })
  checkResult(t, left, ranked(text, [1, -2].map(sigmoid)), 'left')
  await checkRefusals(t, server, 'nli', [[{ text, candidate_labels }, /18 tokens.*"truncate"/]])
})

t.test('without labels the model is a plain classifier, also in the same batch', async (t) => {
  const [pairs, labelled] = await Promise.all([
    classify([['good', 'film']], {}, 'batched'),
    classify('film', { candidate_labels }, 'batched'),
  ])
  t.strictSame(pairs.map(Object.keys), [['entailment', 'neutral', 'contradiction']])
  checkResult(t, { scores: Object.values(pairs[0]) }, { scores: softmax([2, 1, 0]) }, 'classes')
  checkResult(t, labelled, ranked('film'), 'labels')
})

t.test('what cannot be applied is refused by name', async (t) => {
  const asking = (more, inputs = 'film') => ({ inputs, parameters: { candidate_labels, ...more } })
  const templates = ['none', '{} {}', '{label}', '{} }', '{0} {}']
  await checkRefusals(t, server, 'nli', [
    ...[[], ' , ', [1]].map((it) => [asking({ candidate_labels: it }), /candidate_labels must be/]),
    ...templates.map((it) => [asking({ hypothesis_template: it }), /must have one \{\}/]),
    [{ inputs: 'film', multi_label: true }, /need candidate_labels/],
    [asking({}, ['a', 'b', 'c', 'd']), /8 pairs, and the limit is 6.*maxTexts/],
    [asking({ hypothesis_template: '{0}'.repeat(20) }), /hypotheses have about 260 characters/],
    [asking({ candidate_labels: 'a b c d e', truncate: true }), /"a b c d e" has 9 tokens/],
    [asking({}, [['good', 'film']]), /got a pair/],
    [asking({}, ''), /The text is empty/],
  ])
  await checkRefusals(t, server, 'sentiment', [[asking(), /a class "entailment".*"negative"/]])
  await checkRefusals(t, server, 'softmax', [[asking(), /needs logits/]])
})

t.test("in a workflow, a parent's labels are for the child that can use them", async (t) => {
  const spec = `
models:
  topic: {url: topic}
  mood: {url: mood}
dag:
  ask: [topic, mood]
`
  const ask = `export const ask = ({ body }) => ({ inputs: body, parameters: { candidate_labels: 'bad,good' } })`
  const node = (name, labels) =>
    modelFolder(name, { handler: 'text_classifier', ...model({ labels }) })
  const models = { ...node('topic'), ...node('mood', ['negative', 'positive']) }
  const own = await serve(t, [...set('load_workflows=flow'), ...openApi, ...oneWorker], {
    files: { ...workflowFolder('flow', spec, ask), ...models },
  })
  const expected = { topic: ranked('film'), mood: { negative: 0.5, positive: 0.5 } }
  checkResult(t, (await own.run('flow', 'film')).body, expected, 'both answer')
})
