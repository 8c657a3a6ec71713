// A pair of texts in, how well they fit out. See docs/text-handlers.md.
import type { Tensors } from '../../src/base/core/tensor.js'
import { oneOf, text } from '../../src/base/core/values.js'
import {
  chooseOutput,
  floatValues,
  handlerFrom,
  readSettings,
  requireSession,
} from '../shared/loading.js'
import { pickJsonFields } from '../shared/model-files.js'
import { takeRouteOptions } from '../shared/route-options.js'
import { encoderSchema, loadEncoder, withUsage } from '../shared/text/encoder.js'
import { withRouteRequests } from '../shared/text/route-requests.js'
import {
  chooseActivation,
  readSentenceModel,
  rejectOtherModules,
  type SentenceModel,
} from '../shared/text/sentence-model.js'

const schema = { ...encoderSchema, output: text, activation: oneOf('sigmoid', 'tanh', 'none') }

const activations = {
  sigmoid: (logit: number) => 1 / (1 + Math.exp(-logit)),
  tanh: Math.tanh,
  none: (logit: number) => logit,
}

type ByClass = Readonly<Record<string, keyof typeof activations>>

const forOneScore: ByClass = { Identity: 'none', Sigmoid: 'sigmoid', Tanh: 'tanh' }
/** The sigmoid of their difference is their softmax. */
const forNoAndYes: ByClass = { Identity: 'none', Softmax: 'sigmoid' }

export default handlerFrom(async (context) => {
  const settings = readSettings(context, schema)
  const session = requireSession(context)
  const files = readSentenceModel(context.modelDir, 'scores')
  const encoder = await loadEncoder(context, files, { ...settings, needsPairs: true })
  const output = chooseOutput(session, settings.output, ['scores', 'logits'])
  const sample = (await session.run(encoder.samples[0] ?? {}, [output]))[output]
  const width = floatValues(sample).length
  if (width > 2) {
    throw new Error(
      `The output ${output} has shape [${sample?.dims.join(', ')}], but a cross-encoder gives one score, or one each for no and yes. Name another with the handler setting "output", or use text_classifier.`,
    )
  }
  // Without pooling, the logits are the transformer's own, and what follows it is not in them.
  const pools = files.modules?.some(({ kind }) => kind === 'Pooling')
  if (output === 'logits' && settings.output === undefined && !pools)
    rejectOtherModules(files, 'scores')

  const wanted =
    settings.activation ??
    chooseActivation(files.activation, width === 1 ? forOneScore : forNoAndYes) ??
    'sigmoid'
  const applied = session.activationOf(output)
  const isProbability = applied === 'sigmoid' || applied === 'softmax' || applied === 'probability'
  const isInGraph =
    (wanted === 'sigmoid' && isProbability) ||
    (wanted === 'tanh' && applied === 'tanh' && !endsInDenseTanh(files, context.modelDir))
  const activation = isInGraph ? 'none' : wanted

  function score(outputs: Tensors, isRaw: boolean, asked?: string): number {
    const [first = Number.NaN, yes] = floatValues(outputs[output])
    const raw = yes === undefined ? first : isProbability ? yes : yes - first
    if (Number.isNaN(raw)) throw new Error('The model gave NaN for this pair.')
    if (isRaw) return raw
    return activations[asked === 'sigmoid' && !isProbability ? asked : activation](raw)
  }

  return withRouteRequests(encoder, {
    declaration: {
      padding: encoder.padding,
      outputs: [output],
      samples: encoder.samples,
      settings: { ...encoder.settings, output, activation },
    },
    preprocess: (request) => encoder.encode(request),
    postprocess: (outputs, request) =>
      withUsage(
        request,
        score(
          outputs,
          request.state.wantsRawScores === true,
          takeRouteOptions(request).function_to_apply,
        ),
      ),
  })
})

/** The graph's Tanh is then that module's, and the model's own comes on top. */
function endsInDenseTanh({ modules }: SentenceModel, modelDir: string): boolean {
  const last = modules?.at(-1)
  if (last?.kind !== 'Dense') return false
  const config = pickJsonFields(modelDir, last.configFile, { activation_function: text })
  return config.activation_function?.endsWith('.Tanh') ?? true
}
