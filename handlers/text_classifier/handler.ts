// A text or a pair of texts in, the probability of each class out. See docs/text-handlers.md.
import { classifierSchema, loadClassifier } from '../shared/classification/classifier.js'
import { handlerFrom, readSettings } from '../shared/loading.js'
import { takeRouteOptions } from '../shared/route-options.js'
import { encoderSchema, loadEncoder, withUsage } from '../shared/text/encoder.js'
import { planOf, planStages, startPlan } from '../shared/text/plan.js'
import { readRequest } from '../shared/text/request.js'
import { withRouteRequests } from '../shared/text/route-requests.js'
import { chooseActivation, readSentenceModel } from '../shared/text/sentence-model.js'
import { asksForZeroShot, loadZeroShot, schema } from './zero-shot.js'

const activationsByClass = { Identity: 'none', Sigmoid: 'sigmoid', Softmax: 'softmax' } as const

export default handlerFrom(async (context) => {
  const settings = readSettings(context, { ...encoderSchema, ...classifierSchema })
  const files = readSentenceModel(context.modelDir, 'scores')
  const activation = settings.activation ?? chooseActivation(files.activation, activationsByClass)
  const encoder = await loadEncoder(context, files, settings)
  const classifier = await loadClassifier(context, settings, encoder.samples, activation)
  const zeroShot = await loadZeroShot(encoder, classifier)
  const readOptions = { ...encoder.readOptions, schema }
  return withRouteRequests(encoder, {
    declaration: {
      padding: encoder.padding,
      outputs: [classifier.output],
      samples: encoder.samples,
      settings: {
        ...encoder.settings,
        ...classifier.settings,
        id2label: { ...classifier.labels },
        zeroShot: zeroShot.isPossible,
      },
    },
    async preprocess(request) {
      const found = readRequest(request, readOptions)
      // A parent's result is for all of its children, so its labels may be meant for another.
      const applies = zeroShot.isPossible || request.parents.length === 0
      return applies && asksForZeroShot(found.options)
        ? startPlan(request, await zeroShot.plan(found.input, found.options))
        : encoder.encode(request, found)
    },
    postprocess: (outputs, request, _, index) =>
      planOf(request)
        ? planStages.postprocess(outputs, request, _, index)
        : withUsage(request, classifier.classify(outputs, takeRouteOptions(request))),
    combineResults: (results, request) => planOf(request)?.combine(results) ?? results,
  })
})
