// A text or a pair of texts in, the probability of each class out. See docs/built-in-handlers.md.
import { classifierSchema, loadClassifier } from '../shared/classification/classifier.js'
import { handlerFrom, readSettings } from '../shared/loading.js'
import { encoderSchema, loadEncoder, withUsage } from '../shared/text/encoder.js'
import { chooseActivation, readSentenceModel } from '../shared/text/sentence-model.js'

const activationsByClass = { Identity: 'none', Sigmoid: 'sigmoid', Softmax: 'softmax' } as const

export default handlerFrom(async (context) => {
  const settings = readSettings(context, { ...encoderSchema, ...classifierSchema })
  const files = readSentenceModel(context.modelDir, 'scores')
  const activation = settings.activation ?? chooseActivation(files.activation, activationsByClass)
  const encoder = await loadEncoder(context, files, settings)
  const classifier = await loadClassifier(context, settings, encoder.samples, activation)
  return {
    declaration: {
      padding: encoder.padding,
      outputs: [classifier.output],
      samples: encoder.samples,
      settings: { ...encoder.settings, ...classifier.settings },
    },
    preprocess: (request) => encoder.encode(request),
    postprocess: (outputs, request) => withUsage(request, classifier.classify(outputs)),
  }
})
