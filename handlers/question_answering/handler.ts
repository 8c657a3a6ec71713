// A question and a context in, the part of the context that answers it out. See docs/text-handlers.md.
import { badRequest } from '../../src/base/core/errors.js'
import type { HandlerContext, HandlerRequest } from '../../src/base/core/handler.js'
import type { TensorInputs } from '../../src/base/core/tensor.js'
import { count, flag, text, wholeNumber } from '../../src/base/core/values.js'
import { type Fields, only } from '../../src/base/formats/fields.js'
import {
  chooseOutput,
  floatValues,
  handlerFrom,
  readSettings,
  requireSession,
} from '../shared/loading.js'
import { pickJsonFields } from '../shared/model-files.js'
import { loadEncoder } from '../shared/text/encoder.js'
import { type Plan, planEach, planStages, type Row, startPlan } from '../shared/text/plan.js'
import { type Item, readRequest } from '../shared/text/request.js'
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
import { bestAnswers, bestSpans, type Search, type WindowSpans } from './answers.js'

const settingsSchema = { ...windowSchema, startOutput: text, endOutput: text }

const schema = {
  ...windowRequestSchema,
  // Each window keeps twice as many spans until the last has run.
  top_k: wholeNumber(1, 100),
  doc_stride: wholeNumber(0),
  max_answer_len: count,
  max_seq_len: count,
  max_question_len: count,
  handle_impossible_answer: flag,
  align_to_words: flag,
}

type Options = Fields<typeof schema>

/** Those of transformers' pipeline, in tokens. */
const defaults = { window: 384, overlap: 128, answer: 15, truncatedQuestion: 64 }

export default handlerFrom(async (context) => {
  const settings = readSettings(context, settingsSchema)
  const { maxWindows = defaultMaxWindows } = settings
  // A tokenizer that pads on the left is for a model that reads the context first.
  pickJsonFields(context.modelDir, 'tokenizer_config.json', { padding_side: only('right') })
  const files = readSentenceModel(context.modelDir, 'scores')
  const encoder = await loadEncoder(context, files, { ...settings, prompt: '' })
  const { prompt: _, ...limits } = encoder.settings
  const { tokenizer, samples } = encoder
  const template = await readTemplate(tokenizer, 'pair')
  const startOutput = await logitsOutput(context, settings.startOutput ?? 'start_logits', samples)
  const endOutput = await logitsOutput(context, settings.endOutput ?? 'end_logits', samples)

  function windowSizes({ max_seq_len, doc_stride }: Options) {
    const length = max_seq_len ?? Math.min(limits.maxLength, defaults.window)
    if (length > limits.maxLength) {
      throw badRequest(
        `max_seq_len is ${length}, but the model's limit is ${limits.maxLength}. Lower it: a longer context is read in several windows.`,
      )
    }
    return { length, overlap: doc_stride ?? Math.min(Math.floor(length / 2), defaults.overlap) }
  }

  /** Every window holds the question, and must still get further into the context. */
  async function questionIds(item: Item, contextLength: number, options: Options) {
    const question = await TokenizedText.of(item.text, tokenizer)
    if (question.length === 0) throw badRequest('The question is empty.')
    const { length, overlap } = windowSizes(options)
    const room = length - template.overhead - Math.min(contextLength, overlap + 1)
    const { max_question_len: stated = Infinity } = options
    if (question.length <= Math.min(room, stated)) return question.ids()
    const { truncate, side } = encoder.truncationOf(item, options)
    if (truncate && room > 0) {
      const kept = Math.min(room, options.max_question_len ?? defaults.truncatedQuestion)
      return question.ids(truncated(question.length, kept, side))
    }
    const problem =
      stated < room
        ? `max_question_len is ${stated}. Raise that`
        : `a max_seq_len of ${length} with a doc_stride of ${overlap} leaves it ${Math.max(0, room)}. Change those`
    const cut = room > 0 ? ', shorten the question, or have it cut with "truncate": true' : ''
    throw badRequest(`The question has ${question.length} tokens, and ${problem}${cut}.`)
  }

  function rowOf(
    question: readonly number[],
    passage: TokenizedText,
    window: TokenRange,
    search: Search,
  ): Row<WindowSpans> {
    const filled = template.fill(question, passage.ids(window))
    const [, first = 0] = filled.starts
    return {
      inputs: encoder.tensorsOf(filled),
      read(outputs) {
        const logitsIn = (name: string): Float64Array => {
          const values = floatValues(outputs[name])
          // A model points at [CLS] to say that there is no answer.
          const noAnswer = template.isEnclosed ? (values[0] as number) : -Infinity
          const own = values.subarray(first, first + window.to - window.from)
          return Float64Array.from([noAnswer, ...own])
        }
        const logits = { start: logitsIn(startOutput), end: logitsIn(endOutput) }
        return bestSpans(passage, window, logits, search)
      },
    }
  }

  function plan(request: HandlerRequest): Promise<Plan<WindowSpans>> {
    const readOptions = { ...encoder.readOptions, schema, takesQuestion: true }
    const { input, options } = readRequest(request, readOptions)
    const { length, overlap } = windowSizes(options)
    const search = {
      topK: options.top_k ?? 1,
      maxAnswerLength: options.max_answer_len ?? defaults.answer,
      alignsToWords: options.align_to_words ?? true,
      allowsNoAnswer: options.handle_impossible_answer ?? false,
    }
    const divide = windowsUpTo(maxWindows)
    // A list often asks several questions of one context.
    let last: { source: string; passage: TokenizedText } | undefined
    return planEach(input, async (item) => {
      const { pair: source = '' } = item
      if (source !== last?.source)
        last = { source, passage: await TokenizedText.of(source, tokenizer) }
      const { passage } = last
      if (passage.length === 0) throw badRequest('The context is empty.')
      const question = await questionIds(item, passage.length, options)
      const windows = divide(passage.length, length - template.overhead - question.length, overlap)
      return {
        rows: windows.map((window) => rowOf(question, passage, window, search)),
        combine(found) {
          const answers = bestAnswers(passage, found, search)
          return search.topK === 1 ? answers[0] : answers
        },
      }
    })
  }

  const perToken = { [startOutput]: { axis: 1 }, [endOutput]: { axis: 1 } }
  return {
    declaration: {
      padding: encoder.padding && { ...encoder.padding, ...perToken },
      outputs: [startOutput, endOutput],
      samples,
      settings: { ...limits, maxWindows, startOutput, endOutput },
    },
    preprocess: async (request) => startPlan(request, await plan(request)),
    ...planStages,
  }
})

/** Checks that the output `name` has a logit for each token. */
async function logitsOutput(
  context: HandlerContext,
  name: string,
  [sample = {}]: readonly TensorInputs[],
): Promise<string> {
  const session = requireSession(context)
  const advice = 'Name the logits with the handler settings "startOutput" and "endOutput"'
  if (!session.outputNames.includes(name)) {
    throw new Error(
      `The model has no output named ${name}, only ${session.outputNames.join(', ')}. ${advice}, or use another handler.`,
    )
  }
  const tensor = (await session.run(sample, [chooseOutput(session, name, [])]))[name]
  const tokens = Object.values(sample)[0]?.dims[1]
  if (tensor?.dims[1] !== tokens || floatValues(tensor).length !== tokens) {
    throw new Error(
      `The output ${name} has shape [${tensor?.dims.join(', ')}], not one logit for each token. ${advice}.`,
    )
  }
  const applied = session.activationOf(name)
  if (applied !== undefined && applied !== 'log_softmax')
    throw new Error(`The graph has applied ${applied} to the output ${name}. ${advice}.`)
  return name
}
