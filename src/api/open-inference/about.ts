// What the routes of the Open Inference Protocol say of themselves.
import { datatypes } from '../../base/formats/open-inference/datatypes.js'
import { predicting } from '../calls/about.js'
import {
  type About,
  aCount,
  aFlag,
  anObject,
  arrayOf,
  aText,
  json,
  objectOf,
} from '../openapi/operation.js'

const datatype = { ...aText, enum: Object.values(datatypes) }
const tensor = { name: aText, datatype, shape: arrayOf(aCount) }
const named = objectOf({ name: aText, parameters: anObject }, ['parameters'])
const request = objectOf(
  {
    id: aText,
    inputs: arrayOf(objectOf({ ...tensor, data: arrayOf({}) })),
    outputs: arrayOf(named),
    parameters: anObject,
  },
  ['id', 'outputs', 'parameters'],
)

function reading(description: string, schema: Parameters<typeof objectOf>[0]): About {
  return {
    method: 'GET',
    description,
    responses: { 200: json('As the protocol has it.', objectOf(schema)) },
  }
}

function readiness(description: string): About {
  const schema = objectOf({ ready: aFlag })
  return {
    method: 'GET',
    description,
    responses: { 200: json('It is ready.', schema), 503: json('It is not.', schema) },
  }
}

function changing(description: string): About {
  const responses = {
    200: json('It is done.', anObject),
    405: 'The model API is off.',
    409: 'A workflow needs it, or it is one.',
  }
  return { description, responses }
}

export const aboutOpenInference = {
  infer: predicting(
    'Predicts with named tensors. Binary tensors may follow the JSON.',
    json('The inputs.', request),
  ),
  predictV1: predicting(
    "Predicts in KServe's first protocol.",
    json('One item for each prediction.', objectOf({ instances: arrayOf({}) })),
  ),
  server: reading('Describes the server.', {
    name: aText,
    version: aText,
    extensions: arrayOf(aText),
  }),
  live: reading('Says that the server runs.', { live: aFlag }),
  ready: readiness('Says whether the server can take requests.'),
  modelReady: readiness('Says whether a model can take requests.'),
  metadata: reading("Gives a model's tensors.", {
    name: aText,
    versions: arrayOf(aText),
    platform: aText,
    inputs: arrayOf(objectOf(tensor)),
    outputs: arrayOf(objectOf(tensor)),
  }),
  config: reading("Gives a model's settings in Triton's words.", {
    name: aText,
    max_batch_size: aCount,
    input: arrayOf(anObject),
    output: arrayOf(anObject),
  }),
  statistics: reading("Gives counts and times in Triton's words.", {
    model_stats: arrayOf(anObject),
  }),
  index: {
    description: 'Lists what is loaded, and what the model store holds besides.',
    body: json('With "ready", only what can answer.', objectOf({ ready: aFlag }, ['ready'])),
    responses: {
      200: json(
        'One entry for each version.',
        arrayOf(objectOf({ name: aText, state: aText, reason: aText })),
      ),
    },
  },
  load: changing('Loads a model of the store, or reads it anew.'),
  unload: changing('Unloads every version of a model.'),
} satisfies Record<string, About>
