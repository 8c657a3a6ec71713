import { anyAnswer, anyInput, predictionErrors } from '../calls/about.js'
import { field, type Operation, objectOf } from '../openapi/operation.js'

const health = objectOf(
  {
    status: { type: 'string', enum: ['Healthy', 'Unhealthy'] },
    detail: field('string', 'Why the server is unhealthy.'),
  },
  ['detail'],
)

function prediction(id: string, path: string, description: string): Operation {
  return {
    id,
    method: 'POST',
    path,
    description,
    body: anyInput,
    responses: { 200: anyAnswer, ...predictionErrors },
  }
}

const kserveV1 = '/v1/models/:model(^.+)::predict'
const kserveV2 = '/v2/models/:model/infer'

export const ping: Operation = {
  id: 'ping',
  method: 'GET',
  path: '/ping',
  description: 'Says whether the server can take requests. It needs no key.',
  responses: {
    200: { description: 'The models are warm.', schema: health },
    500: { description: 'It is starting or stopping, or a model has failed.', schema: health },
  },
}

export const inferenceOperations: readonly Operation[] = [
  ping,
  prediction('predictions', kserveV1, "Predicts with the default version, at KServe's v1 path."),
  prediction('predictions', kserveV2, "Predicts with the default version, at KServe's v2 path."),
  prediction('predictions', '/predictions/:model', 'Predicts with the default version.'),
  prediction('version_predictions', '/predictions/:model/:version', 'Predicts with one version.'),
]

export function predictionsOf(model: string): Operation[] {
  const description = `Predicts with ${model}.`
  const misspelt = `${description} Call /predictions/${model}: this path is spelt as in TorchServe's document, and is not served.`
  return [
    prediction(model, `/prediction/${model}`, misspelt),
    prediction(model, kserveV1, description),
    prediction(model, kserveV2, description),
  ]
}
