import t from 'tap'
import { serve } from '../support/cli.js'
import { checkLoadErrors } from './support/host-models.js'
import { checkClose } from './support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from './support/text-models.js'

const sigmoid = (logit) => 1 / (1 + Math.exp(-logit))
const logit = -3
const request = { query: 'film', documents: ['bad'] }
const weights = countsOf('bad').map((it) => it * logit)
const endingIn = (last) => toyModel(['logits'], { sentiment: [weights], last })
const plain = toyModel(['logits'], { sentiment: [weights] })

const classifier = { architectures: ['BertForSequenceClassification'], id2label: { 0: 'LABEL_0' } }
const [identity, tanh] = ['linear.Identity', 'activation.Tanh'].map(
  (it) => `torch.nn.modules.${it}`,
)

/** As sentence-transformers 6 saves one. Nothing names a handler. */
const saved = (onnx, activation_fn, files = {}) => ({
  'model.onnx': onnx,
  'config.json': classifier,
  'config_sentence_transformers.json': { model_type: 'CrossEncoder', activation_fn },
  ...files,
})
const older = (config) => ({ 'model.onnx': plain, 'config.json': { ...classifier, ...config } })
const withDense = {
  'config.json': { architectures: ['BertModel'] },
  'modules.json': ['Transformer', 'Pooling', 'Dense'].map((kind, idx) => ({
    idx,
    name: String(idx),
    path: idx === 0 ? '' : `${idx}_${kind}`,
    type: `sentence_transformers.base.modules.${kind.toLowerCase()}.${kind}`,
  })),
}
const noAndYes = toyModel(['logits'], { sentiment: [countsOf(''), weights], last: 'Softmax' })

/** The files, the score, and the raw score if it is not the logit. */
const cases = {
  unstated: [saved(plain), sigmoid(logit)],
  tanh: [saved(plain, tanh), Math.tanh(logit)],
  identity: [saved(plain, identity), logit],
  version_4: [older({ sentence_transformers: { activation_fn: tanh } }), Math.tanh(logit)],
  version_2: [older({ sbert_ce_default_activation_function: identity }), logit],
  setting: [
    saved(plain, 'my.Own', { 'model-config.yaml': 'handler: {activation: sigmoid}' }),
    sigmoid(logit),
  ],
  dense: [
    saved(toyModel(['counts', 'scores'], { sentiment: [weights] }), null, withDense),
    sigmoid(logit),
  ],
  dense_tanh: [
    saved(endingIn('Tanh'), tanh, withDense),
    Math.tanh(Math.tanh(logit)),
    Math.tanh(logit),
  ],
  graph_sigmoid: [saved(endingIn('Sigmoid'), 'torch.nn.Sigmoid'), sigmoid(logit), sigmoid(logit)],
  graph_tanh: [saved(endingIn('Tanh'), tanh), Math.tanh(logit), Math.tanh(logit)],
  graph_softmax: [saved(noAndYes), sigmoid(logit), sigmoid(logit)],
}

t.test('a cross-encoder is known by its files, and gets its own activation once', async (t) => {
  const files = Object.entries(cases).flatMap(([name, [own]]) =>
    Object.entries({ ...tokenizerFiles, ...own }).map(([file, content]) => [
      `${name}/${file}`,
      typeof content === 'string' || content instanceof Uint8Array
        ? content
        : JSON.stringify(content),
    ]),
  )
  const server = await serve(t, [...Object.keys(cases), '--set', 'default_workers_per_model=1'], {
    files: Object.fromEntries(files),
  })
  for (const [name, [, score, raw = logit]] of Object.entries(cases)) {
    checkClose(t, (await server.predict(name, request)).body, [score], name)
    checkClose(t, (await server.predict(name, { ...request, raw_scores: true })).body, [raw], name)
  }
})

t.test('an activation that cannot be applied fails the load', (t) => {
  const config = { activation_fn: 'torch.nn.modules.activation.GELU' }
  const files = { ...tokenizerFiles, 'config_sentence_transformers.json': config }
  return checkLoadErrors(t, 'cross_encoder', [[{ onnx: plain, files }, /activation_fn is .*GELU/]])
})
