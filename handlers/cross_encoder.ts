// A pair of texts in, how well they fit out. See docs/built-in-handlers.md.
import type { Handler, HandlerRequest } from '../src/core/handler.js'
import { isRecord } from '../src/core/records.js'
import { oneOf, text } from '../src/formats/fields.js'
import { badRequest } from './shared/errors.js'
import { chooseOutput, floatValues, requireSession } from './shared/session.js'
import { readSettings } from './shared/settings.js'
import { type Encoder, encoderSchema, loadEncoder } from './text/encoder.js'
import { withUsage } from './text/usage.js'

const schema = { ...encoderSchema, output: text, activation: oneOf('sigmoid', 'none') }

let encoder: Encoder
let output: string
let activation: string

export default {
  async initialize(context) {
    const settings = readSettings(context, schema)
    const session = requireSession(context)
    encoder = await loadEncoder(context, { ...settings, needsPairs: true })
    output = chooseOutput(session, settings.output, ['logits']).name
    activation = settings.activation ?? 'sigmoid'
    const sample = (await session.run(encoder.samples[0] ?? {}, [output]))[output]
    if (floatValues(sample).length <= 2) return
    throw new Error(
      `The output ${output} has shape [${sample?.dims.join(', ')}], but a cross-encoder gives one score, or one each for no and yes. Name another with the handler setting "output", or use text_classifier.`,
    )
  },
  declare: () => ({
    padding: encoder.padding,
    outputs: [output],
    samples: encoder.samples,
    settings: { ...encoder.settings, output, activation },
  }),
  preprocess: (request) => encoder.encode(request, pairsIn(request)),
  postprocess(outputs, request) {
    const [first = Number.NaN, yes] = floatValues(outputs[output])
    // The sigmoid of this difference is the softmax of the two.
    const logit = yes === undefined ? first : yes - first
    if (Number.isNaN(logit)) throw new Error('The model gave NaN for this pair.')
    const isRaw = activation === 'none' || wantsRawScores(request)
    return withUsage(request, isRaw ? logit : 1 / (1 + Math.exp(-logit)))
  },
} satisfies Handler

/** Undefined unless the body has a query, and documents to pair it with. */
function pairsIn({ body }: HandlerRequest): unknown[] | undefined {
  if (!isRecord(body) || body.query === undefined) return undefined
  const documents = body.documents ?? body.texts
  if (!Array.isArray(documents)) throw badRequest('A "query" needs a list of "documents".')
  return documents.map((it: unknown) => [body.query, isRecord(it) ? it.text : it])
}

function wantsRawScores({ body, fields }: HandlerRequest): boolean {
  return fields.raw_scores === 'true' || (isRecord(body) && body.raw_scores === true)
}
