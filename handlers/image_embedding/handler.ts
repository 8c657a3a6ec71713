// An image in, one vector out: that of transformers' pipeline with `pool=True`.

import type { Session } from '../../src/base/core/handler.js'
import type { Tensor } from '../../src/base/core/tensor.js'
import { flag, oneOf, text, type ValueOf } from '../../src/base/core/values.js'
import { type Fields, only } from '../../src/base/formats/fields.js'
import { imageInputOf, type ModelKind, runSample } from '../shared/image/model-input.js'
import { readModelType } from '../shared/image/processor-files.js'
import { imageReader, imageSchema } from '../shared/image/reader.js'
import { requestReader } from '../shared/image/request.js'
import { explainMissingProcessor, planTransform } from '../shared/image/transform.js'
import {
  chooseOutput,
  describeTensor,
  floatValues,
  handlerFrom,
  readSettings,
  requireSession,
} from '../shared/loading.js'
import { normalized, pool } from '../shared/text/pooling.js'

const schema = {
  ...imageSchema,
  output: text,
  pooling: oneOf('cls', 'mean'),
  normalize: flag,
  fastShrink: flag,
}

type Pooling = ValueOf<typeof schema.pooling>

const kind: ModelKind = {
  handler: 'image_embedding',
  advice: 'Export only the vision model, or use a handler of your own.',
  threeAxisLayout: 'NHW',
}

/** The models whose pooler has no weights, so that `last_hidden_state` gives the same vector. */
const poolings = new Map<string | undefined, Pooling>([
  ['dinov2', 'cls'],
  ['dinov2_with_registers', 'cls'],
  ['dinov3_vit', 'cls'],
  ['regnet', 'mean'],
  ['resnet', 'mean'],
  ['swin', 'mean'],
  ['swinv2', 'mean'],
])

const pooledOutputs = ['image_embeds', 'pooler_output']

const readRequest = requestReader({ normalize: flag, pool: only(true) })

export default handlerFrom(async (context) => {
  const session = requireSession(context)
  const settings = { normalize: false, fastShrink: false, ...readSettings(context, schema) }
  const problem = explainMissingProcessor(context, settings)
  if (problem) throw new Error(problem)
  const input = imageInputOf(session, settings.layout, kind)
  const reader = imageReader(input, planTransform(context, input, settings), settings)
  const output = findOutput(session, settings)
  const sample = (await runSample(session, reader.samples[0], kind))[output]
  const dims = sample?.dims ?? []
  const known = output === 'last_hidden_state' ? poolings.get(readModelType(context)) : undefined
  const pooling = requirePooling(output, dims, settings.pooling, known)
  // Tokens have their features last, and a feature map has them where the image has its channels.
  const areFeaturesLast = dims.length === 3 || input.layout === 'NHWC'
  const vectorOf = (tensor: Tensor | undefined) => toVector(tensor, pooling, areFeaturesLast)
  const { normalize } = settings
  const dimensions = vectorOf(sample).length

  return {
    declaration: {
      outputs: [output],
      samples: reader.samples,
      settings: { ...reader.settings, output, pooling, normalize, dimensions },
    },
    preprocess(request) {
      const { given, parameters } = readRequest(request)
      request.state.normalize = parameters.normalize ?? normalize
      return reader.readEach(request, given)
    },
    postprocess(outputs, { state }) {
      const vector = vectorOf(outputs[output])
      if (vector.some(Number.isNaN)) throw new Error('The model gave NaN for this input.')
      return state.normalize ? normalized(vector) : vector
    },
  }
})

function findOutput(session: Session, { output, pooling }: Fields<typeof schema>): string {
  const preferred = [...(pooling ? [] : pooledOutputs), 'last_hidden_state']
  const chosen = chooseOutput(session, output, preferred)
  const isOnly = session.outputNames.length === 1 && chosen !== 'logits'
  if (output !== undefined || preferred.includes(chosen) || isOnly) return chosen
  throw new Error(
    `${kind.handler} needs an output named ${preferred.join(' or ')}, but the model gives ${session.outputMetadata.map(describeTensor).join(', ')}. Export it without its head, or name the output with the handler setting "output".`,
  )
}

/** Undefined for an output that is one vector already. */
function requirePooling(
  output: string,
  dims: readonly number[],
  chosen: Pooling | undefined,
  known: Pooling | undefined,
): Pooling | undefined {
  const described = `The output ${output} has shape [${dims.join(', ')}]`
  const isVector = dims.filter((length) => length > 1).length <= 1
  if (isVector && chosen === undefined) return undefined
  const fitting = { 3: ['cls', 'mean'], 4: ['mean'] }[dims.length] ?? []
  const pooling = chosen ?? known
  if (pooling && fitting.includes(pooling)) return pooling
  if (fitting.length === 0)
    throw new Error(
      `${described}, which cannot be pooled. Correct the handler setting "${chosen ? 'pooling' : 'output'}".`,
    )
  throw new Error(
    `${described}, and the model does not say how to make one vector of it. Export it with its pooler_output, or set "pooling" to ${fitting.join(' or ')} in the handler section of model-config.yaml.`,
  )
}

function toVector(
  tensor: Tensor | undefined,
  pooling: Pooling | undefined,
  areFeaturesLast: boolean,
) {
  const values = floatValues(tensor)
  if (pooling === undefined) return values
  const features = tensor?.dims.at(areFeaturesLast ? -1 : 1) ?? 0
  if (areFeaturesLast) return pool(values, features, [pooling], 0)
  const area = values.length / features
  return new Float32Array(features).map((_, feature) => {
    let sum = 0
    for (const value of values.subarray(feature * area, (feature + 1) * area)) sum += value
    return sum / area
  })
}
