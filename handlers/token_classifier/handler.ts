// A text in, its entities out. See docs/text-handlers.md.
import { badRequest } from '../../src/base/core/errors.js'
import type { HandlerRequest } from '../../src/base/core/handler.js'
import { listOf, oneOf, text, valueType, wholeNumber } from '../../src/base/core/values.js'
import { only } from '../../src/base/formats/fields.js'
import { activationAfter, activations } from '../shared/classification/classifier.js'
import { readLabels } from '../shared/classification/labels.js'
import {
  chooseOutput,
  floatValues,
  handlerFrom,
  readSettings,
  requireSession,
} from '../shared/loading.js'
import { loadEncoder } from '../shared/text/encoder.js'
import { type Plan, planEach, planStages, type Row, startPlan } from '../shared/text/plan.js'
import { readRequest } from '../shared/text/request.js'
import { readSentenceModel } from '../shared/text/sentence-model.js'
import { TokenizedText, type TokenRange } from '../shared/text/tokenized-text.js'
import {
  defaultMaxWindows,
  readTemplate,
  truncated,
  windowRequestSchema,
  windowSchema,
  windowsUpTo,
} from '../shared/text/windows.js'
import { type Entity, entityFinder, labelOf, strategies, withoutOverlaps } from './entities.js'

const strategyKind = oneOf(...strategies)
const labelList = valueType('a list of labels', (raw) =>
  raw === '' || (Array.isArray(raw) && raw.length === 0) ? [] : listOf(text).parse(raw),
)

const settingsSchema = {
  ...windowSchema,
  output: text,
  aggregationStrategy: strategyKind,
  ignoreLabels: labelList,
  stride: wholeNumber(0),
}

const schema = {
  ...windowRequestSchema,
  aggregation_strategy: strategyKind,
  ignore_labels: labelList,
  stride: wholeNumber(0),
  is_split_into_words: only(false),
}

export default handlerFrom(async (context) => {
  const settings = readSettings(context, settingsSchema)
  const { aggregationStrategy = 'simple', ignoreLabels = ['O'] } = settings
  const { maxWindows = defaultMaxWindows } = settings
  const session = requireSession(context)
  const files = readSentenceModel(context.modelDir, 'scores')
  const encoder = await loadEncoder(context, files, { ...settings, prompt: '' })
  const { prompt: _, ...limits } = encoder.settings
  const template = await readTemplate(encoder.tokenizer, 'single')
  const room = limits.maxLength - template.overhead

  const output = chooseOutput(session, settings.output, ['logits'])
  const [sample = {}] = encoder.samples
  const dims = (await session.run(sample, [output]))[output]?.dims ?? []
  if (dims.length !== 3 || dims[1] !== Object.values(sample)[0]?.dims[1]) {
    throw new Error(
      `The output ${output} has shape [${dims.join(', ')}], but a token classifier gives a score for each token and class. Name another with the handler setting "output", or use another handler.`,
    )
  }
  const classes = dims[2] as number
  const labels = readLabels(context, classes)
  const activation = activations[activationAfter(session.activationOf(output), []) ?? 'softmax']
  const findEntities = entityFinder(encoder.tokenizer, labels.names)

  function checkStride(stride: number | undefined, strategy: string): void {
    if (stride === undefined) return
    if (stride >= room) {
      throw badRequest(
        `stride is ${stride}, but a window holds ${room} tokens of the text, and cannot share them all with the next. Lower it.`,
      )
    }
    if (strategy === 'none')
      throw badRequest(
        'stride needs an aggregation strategy other than "none", to join the windows.',
      )
  }
  checkStride(settings.stride, aggregationStrategy)

  function plan(request: HandlerRequest): Promise<Plan<Entity[]>> {
    const { input, options } = readRequest(request, { ...encoder.readOptions, schema })
    const { aggregation_strategy: strategy = aggregationStrategy } = options
    const stride = options.stride ?? (strategy === 'none' ? undefined : settings.stride)
    checkStride(stride, strategy)
    const ignored = new Set(options.ignore_labels ?? ignoreLabels)
    const divide = windowsUpTo(maxWindows)

    function rowOf(tokens: TokenizedText, window: TokenRange): Row<Entity[]> {
      const filled = template.fill(tokens.ids(window))
      const [first = 0] = filled.starts
      return {
        inputs: encoder.tensorsOf(filled),
        read(outputs) {
          const values = floatValues(outputs[output])
          const scored = Array.from({ length: window.to - window.from }, (_, offset) => {
            const index = first + offset
            const scores = values.subarray(index * classes, (index + 1) * classes)
            const probabilities = Float64Array.from(scores).map(activation(scores))
            return { at: window.from + offset, index, probabilities }
          })
          return findEntities(tokens, scored, strategy).filter((it) => !ignored.has(labelOf(it)))
        },
      }
    }

    return planEach(input, async (item) => {
      if (item.pair !== undefined) throw badRequest('Expected one text, but got a pair of texts.')
      const tokens = await TokenizedText.of(item.text, encoder.tokenizer)
      const { truncate, side } = encoder.truncationOf(item, options)
      if (tokens.length > room && stride === undefined && !truncate) {
        throw badRequest(
          `The text has ${tokens.length + template.overhead} tokens, and the model's limit is ${limits.maxLength}. Have it read in windows that overlap, with "stride": ${Math.floor(room / 4)}, or cut, with "truncate": true, in the request's JSON or as a handler setting.`,
        )
      }
      const windows =
        stride === undefined
          ? [truncated(tokens.length, room, side)]
          : divide(tokens.length, room, stride)
      return {
        rows: tokens.length === 0 ? [] : windows.map((window) => rowOf(tokens, window)),
        combine: (found) => (found.length > 1 ? withoutOverlaps(found.flat()) : found.flat()),
      }
    })
  }

  return {
    declaration: {
      padding: encoder.padding && { ...encoder.padding, [output]: { axis: 1 } },
      outputs: [output],
      samples: encoder.samples,
      settings: {
        ...limits,
        maxWindows,
        output,
        aggregationStrategy,
        ignoreLabels,
        stride: settings.stride ?? null,
        classes,
        labels: labels.source,
      },
    },
    preprocess: async (request) => startPlan(request, await plan(request)),
    ...planStages,
  }
})
