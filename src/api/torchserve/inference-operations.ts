import { type Content, field, type Operation, objectOf } from '../openapi/operation.js'

const health = objectOf(
  {
    status: { type: 'string', enum: ['Healthy', 'Unhealthy'] },
    detail: field('string', 'Why the server is unhealthy.'),
  },
  ['detail'],
)

function anyBytes(description: string): Content {
  return { description, mediaType: '*/*', schema: { type: 'string', format: 'binary' } }
}

function prediction(id: string, path: string, description: string): Operation {
  return {
    id,
    method: 'POST',
    path,
    description,
    body: anyBytes("The input, in a form that the model's handler reads."),
    responses: {
      200: anyBytes("The handler's answer."),
      400: 'The input is wrong, or the key is.',
      404: 'There is no such model or version.',
      413: 'The body is over max_request_size.',
      500: 'The worker died or timed out, or the answer is over max_response_size.',
      503: 'The queue is full, there are no workers, the server is stopping, or the handler failed.',
      504: 'A deadline has passed.',
      507: 'The worker ran out of memory.',
    },
  }
}

const kserveV1 = '/v1/models/:model(^.+)::predict'
const kserveV2 = '/v2/models/:model/infer'

export const inferenceOperations: readonly Operation[] = [
  {
    id: 'ping',
    method: 'GET',
    path: '/ping',
    description: 'Says whether the server can take requests. It needs no key.',
    responses: {
      200: { description: 'The models are warm.', schema: health },
      500: { description: 'It is starting or stopping, or a model has failed.', schema: health },
    },
  },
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
