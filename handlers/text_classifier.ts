// A text or a pair of texts in, the probability of each class out. See docs/built-in-handlers.md.
import type { Handler } from '../src/core/handler.js'
import { type Classifier, classifierSchema, loadClassifier } from './classes/classifier.js'
import { readSettings } from './shared/settings.js'
import { type Encoder, encoderSchema, loadEncoder, withUsage } from './text/encoder.js'
import { chooseActivation, readSentenceModel } from './text/sentence-model.js'

const activationsByClass = { Identity: 'none', Sigmoid: 'sigmoid', Softmax: 'softmax' } as const

let encoder: Encoder
let classifier: Classifier

export default {
  async initialize(context) {
    const settings = readSettings(context, { ...encoderSchema, ...classifierSchema })
    const files = readSentenceModel(context.modelDir, 'scores')
    const activation = settings.activation ?? chooseActivation(files.activation, activationsByClass)
    encoder = await loadEncoder(context, files, settings)
    classifier = await loadClassifier(context, settings, encoder.samples, activation)
  },
  declare: () => ({
    padding: encoder.padding,
    outputs: [classifier.output],
    samples: encoder.samples,
    settings: { ...encoder.settings, ...classifier.settings },
  }),
  preprocess: (request) => encoder.encode(request),
  postprocess: (outputs, request) => withUsage(request, classifier.classify(outputs)),
} satisfies Handler
