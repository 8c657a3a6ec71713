// A text in, its vector out. See docs/built-in-handlers.md.
import type { Declaration, Handler, HandlerContext } from '../src/core/handler.js'
import type { Tensors } from '../src/core/tensor.js'
import { flag, text } from '../src/formats/fields.js'
import { chooseOutput, floatValues, requireSession } from './shared/session.js'
import { readSettings } from './shared/settings.js'
import { type Encoder, encoderSchema, loadEncoder } from './text/encoder.js'
import { normalized, type PoolingMode, pool } from './text/pooling.js'
import { poolingKind, readSentenceModel, type SentenceModel } from './text/sentence-model.js'
import { withUsage } from './text/usage.js'

const schema = {
  ...encoderSchema,
  output: text,
  pooling: poolingKind,
  normalize: flag,
  // The server's /v1/embeddings reads this one.
  matryoshka: flag,
}

const tokenOutputs = ['last_hidden_state', 'token_embeddings']

async function load(context: HandlerContext) {
  const settings = readSettings(context, schema)
  const session = requireSession(context)
  const files = readSentenceModel(context.modelDir)
  const { maxLength, prompt, lowerCase } = files
  const encoder = await loadEncoder(context, { maxLength, prompt, lowerCase, ...settings })

  const usualOutputs = settings.pooling ? tokenOutputs : ['sentence_embedding', ...tokenOutputs]
  const output = chooseOutput(session, settings.output, usualOutputs).name
  const [sample = {}] = encoder.samples
  const dims = (await session.run(sample, [output]))[output]?.dims ?? []
  const isPerToken = dims.length === 3
  if (!isPerToken && (dims.length !== 2 || settings.pooling)) {
    throw new Error(
      `The output ${output} has shape [${dims.join(', ')}], not a vector per token${settings.pooling ? ' to pool' : ' or per text'}. Name another with the handler setting "output".`,
    )
  }
  if (output !== 'sentence_embedding' && settings.output === undefined) refuseOtherModules(files)
  const pooling = isPerToken ? (settings.pooling ?? poolingOf(files)) : undefined
  if (pooling) checkPoolable(files, encoder)
  const normalize = settings.normalize ?? files.normalize ?? true
  const width = dims.at(-1) ?? 0

  function embed(outputs: Tensors): Float32Array | Float64Array {
    const values = floatValues(outputs[output])
    const vector = pooling ? pool(values, width, pooling) : values
    if (vector.some(Number.isNaN)) throw new Error('The model gave NaN for this text.')
    return normalize ? normalized(vector) : vector
  }

  const declaration: Declaration = {
    padding: encoder.padding && { ...encoder.padding, ...(pooling && { [output]: { axis: 1 } }) },
    outputs: [output],
    samples: encoder.samples,
    settings: {
      ...encoder.settings,
      output,
      pooling: pooling ?? 'in the model',
      normalize,
      dimensions: width * (pooling?.length ?? 1),
    },
  }
  return { declaration, encoder, embed }
}

function refuseOtherModules({ otherModules }: SentenceModel): void {
  if (otherModules.length === 0) return
  throw new Error(
    `modules.json lists ${otherModules.join(' and ')}, which this handler cannot apply. Export the whole model, with a sentence_embedding output.`,
  )
}

function poolingOf({ pooling, poolingFile, normalize }: SentenceModel): readonly PoolingMode[] {
  if (pooling) return pooling
  const hasModules = normalize !== undefined
  if (!hasModules) return ['mean']
  throw new Error(
    `The model has modules.json but no ${poolingFile}. Add that file, or give the handler setting "pooling".`,
  )
}

/** Pooling sees only the model's output, so every token in it must count. */
function checkPoolable({ poolsPrompt, poolingFile }: SentenceModel, encoder: Encoder): void {
  const advice = 'Export the whole model, with a sentence_embedding output'
  if (encoder.isFixedLength) {
    throw new Error(
      `The model takes one length only, so its padding would be pooled. ${advice} or a variable length.`,
    )
  }
  if (!poolsPrompt && encoder.settings.prompt) {
    throw new Error(
      `${poolingFile} leaves the prompt out of the pooling, which this handler cannot do. Set the handler setting "prompt" to "", or write a handler.`,
    )
  }
}

let model: Awaited<ReturnType<typeof load>>

export default {
  async initialize(context) {
    model = await load(context)
  },
  declare: () => model.declaration,
  preprocess: (request) => model.encoder.encode(request),
  postprocess: (outputs, request) => withUsage(request, model.embed(outputs)),
} satisfies Handler
