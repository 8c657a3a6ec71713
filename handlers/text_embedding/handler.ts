// A text in, its vector out. See docs/text-handlers.md.

import { badRequest } from '../../src/base/core/errors.js'
import type { Tensors } from '../../src/base/core/tensor.js'
import { anything, flag, text } from '../../src/base/core/values.js'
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
import { normalized, type PoolingMode, pool } from '../shared/text/pooling.js'
import { withRouteRequests } from '../shared/text/route-requests.js'
import {
  type Module,
  poolingKind,
  readSentenceModel,
  rejectOtherModules,
  type SentenceModel,
} from '../shared/text/sentence-model.js'
import { hasDenseWeights, loadDense } from './dense.js'

const schema = {
  ...encoderSchema,
  output: text,
  pooling: poolingKind,
  normalize: flag,
  // The server's /v1/embeddings reads this one.
  matryoshka: flag,
}

const isPooling = ({ kind }: Module): boolean => kind === 'Pooling'

const tokenOutputs = ['last_hidden_state', 'token_embeddings']

export default handlerFrom(async (context) => {
  const settings = readSettings(context, schema)
  const session = requireSession(context)
  const files = readSentenceModel(context.modelDir, 'vectors')
  const encoder = await loadEncoder(context, files, settings)

  const preferredOutputs = settings.pooling ? tokenOutputs : ['sentence_embedding', ...tokenOutputs]
  const output = chooseOutput(session, settings.output, preferredOutputs)
  const [sample = {}] = encoder.samples
  const dims = (await session.run(sample, [output]))[output]?.dims ?? []
  const isPerToken = dims.length === 3
  if (!isPerToken && (dims.length !== 2 || settings.pooling)) {
    throw new Error(
      `The output ${output} has shape [${dims.join(', ')}], not a vector per token${settings.pooling ? ' to pool' : ' or per text'}. Name another with the handler setting "output".`,
    )
  }
  if (output === 'logits' && settings.output === undefined) {
    throw new Error(
      'The model gives only the logits of its head, which are no embedding. Serve its safetensors, export it for feature-extraction, or name the output with the handler setting "output".',
    )
  }
  // A Dense module before the pooling would be for each token.
  const modules = files.modules ?? []
  const afterPooling = isPerToken ? modules.slice(modules.findLastIndex(isPooling) + 1) : []
  if (isPerToken || (output !== 'sentence_embedding' && settings.output === undefined)) {
    const applied = afterPooling.filter((it) => hasDenseWeights(context.modelDir, it))
    rejectOtherModules(files, 'sentence_embedding', applied)
  }
  const pooling = isPerToken ? (settings.pooling ?? poolingOf(files, context.modelDir)) : undefined
  if (pooling && encoder.isFixedLength) {
    throw new Error(
      'The model takes one length only, so its padding would be pooled. Export the whole model, with a sentence_embedding output or a variable length.',
    )
  }
  const last = files.modules?.findLast(({ kind }) => kind !== 'Dropout')
  const normalize = settings.normalize ?? (last === undefined || last.kind === 'Normalize')
  const width = dims.at(-1) ?? 0
  const dense = loadDense(context.modelDir, afterPooling, width * (pooling?.length ?? 1))
  const dimensions = Math.min(dense.size, files.dimensions ?? Infinity)

  /** How many tokens at the start the pooling leaves out. */
  async function skippedFor(prompt: unknown): Promise<number> {
    if (files.poolsPrompt || !prompt) return 0
    if (pooling) return encoder.promptLength(String(prompt))
    throw badRequest(
      `${files.poolingFile} has include_prompt: false, but the graph pools every token. Use no prompt, or give the handler setting "pooling" for a graph with a vector per token.`,
    )
  }
  await skippedFor(encoder.settings.prompt)

  function embed(outputs: Tensors, skipped: number, asked?: boolean): Float32Array | Float64Array {
    const values = floatValues(outputs[output])
    const vector = pooling ? dense.apply(pool(values, width, pooling, skipped)) : values
    if (vector.some(Number.isNaN)) throw new Error('The model gave NaN for this text.')
    if (asked === false) return vector.subarray(0, dimensions)
    // sentence-transformers cuts after the model's own Normalize, and before the one that a user asks for.
    if (asked ?? settings.normalize) return normalized(vector.subarray(0, dimensions))
    return (normalize ? normalized(vector) : vector).subarray(0, dimensions)
  }

  return withRouteRequests(encoder, {
    declaration: {
      padding: encoder.padding && { ...encoder.padding, ...(pooling && { [output]: { axis: 1 } }) },
      outputs: [output],
      samples: encoder.samples,
      settings: {
        ...encoder.settings,
        output,
        pooling: pooling ?? 'in the model',
        normalize,
        dimensions,
      },
    },
    async preprocess(request) {
      const inputs = await encoder.encode(request)
      request.state.skipped = await skippedFor(request.state.prompt)
      return inputs
    },
    postprocess: (outputs, request) =>
      withUsage(
        request,
        embed(outputs, Number(request.state.skipped), takeRouteOptions(request).normalize),
      ),
  })
})

function poolingOf(
  { pooling, poolingFile, modules }: SentenceModel,
  modelDir: string,
): readonly PoolingMode[] {
  if (pooling) return pooling
  if (modules !== undefined) {
    throw new Error(
      `The model has modules.json but no ${poolingFile}. Add that file, or give the handler setting "pooling".`,
    )
  }
  // sentence-transformers' choice for a model that was not saved by it.
  const config = pickJsonFields(modelDir, 'config.json', {
    architectures: anything,
    is_causal: flag,
  })
  const isCausal = String([config.architectures].flat()[0]).endsWith('ForCausalLM')
  return isCausal && config.is_causal !== false ? ['lasttoken'] : ['mean']
}
