// What a request may say beside its sound.

import { badRequest } from '../../src/base/core/errors.js'
import {
  anything,
  count,
  flag,
  ignored,
  numberFrom,
  oneOf,
  oneOrMore,
  text,
} from '../../src/base/core/values.js'
import { clientFields, serviceOptions } from '../../src/base/formats/client-fields.js'
import { type Fields, only, pickFields, readFields } from '../../src/base/formats/fields.js'
import { asJson, type Keyed } from '../shared/request.js'
import { beamsType, taskType } from './model-config.js'

/** The handler's settings give their defaults. */
export const decodingSchema = {
  language: text,
  task: taskType,
  prompt: text,
  return_timestamps: flag,
  num_beams: beamsType,
  max_new_tokens: count,
  temperature: numberFrom(0, 2),
}

const granularities = oneOrMore(oneOf('segment'))

/** transformers names the first, and the Inference API the second. */
const parametersSchema = {
  ...decodingSchema,
  generate_kwargs: anything,
  generation_parameters: anything,
}

const requestSchema = {
  ...parametersSchema,
  parameters: anything,
  response_format: oneOf('json', 'text', 'verbose_json', 'srt', 'vtt'),
  timestamp_granularities: granularities,
  'timestamp_granularities[]': granularities,
  stream: only(false, 'false'),
  options: serviceOptions,
  model: ignored,
  model_name: ignored,
  ...clientFields,
}

export type Options = Fields<typeof decodingSchema & Pick<typeof requestSchema, 'response_format'>>

/** Each of `sources` is a map of fields, such as a form's and the body's JSON. */
export function readOptions(sources: readonly Keyed[], isResult: boolean): Options {
  // A parent's result may hold more, for other nodes.
  const read = isResult ? pickFields : readFields
  const maps = sources.flatMap((source) => {
    // A form has no other way to leave a field empty.
    const filled = Object.entries(source).flatMap(([key, value]) => {
      const values = [value].flat().filter((it) => it !== '')
      return values.length === 0 ? [] : [[key, values.length === 1 ? values[0] : values]]
    })
    const given = Object.fromEntries(filled)
    const request = read('The request', given, requestSchema)
    const parameters = read('"parameters"', asJson(request.parameters), parametersSchema)
    const inner = [request, parameters].flatMap((outer) =>
      (['generate_kwargs', 'generation_parameters'] as const).map((key) =>
        read(`"${key}"`, asJson(outer[key]), decodingSchema),
      ),
    )
    return [request, parameters, ...inner]
  })
  const options: Record<string, unknown> = {}
  for (const [key, value] of maps.flatMap(Object.entries)) {
    if (value === undefined || !(key in decodingSchema || key === 'response_format')) continue
    if (key in options && options[key] !== value)
      throw badRequest(`The request gives "${key}" twice, with different values. Keep one.`)
    options[key] = value
  }
  return options
}
