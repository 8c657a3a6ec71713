// OpenAI's /v1/embeddings. See docs/openai.md.

import { anything, count, oneOf, text } from '../../base/core/values.js'
import { jsonType } from '../../base/formats/body.js'
import { clientFields, truncationFields } from '../../base/formats/client-fields.js'
import { type Fields, readFields } from '../../base/formats/fields.js'
import { openAiEmbeddingModels } from '../../base/formats/route-options.js'
import type { Listing } from '../../serving/catalog.js'
import type { ItemList } from '../../serving/list-requests.js'
import type { Route } from '../http/route.js'
import { anyOf, enumOf, json, object } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'
import { chooseModel } from './models.js'
import { fieldsFor } from './results.js'
import { openAiRoute, textOptions } from './route.js'
import { cutterFor, inputsIn, itemsFor, textsOrIds, unit, vectorIn } from './vectors.js'

const schema = {
  model: text,
  input: anything,
  encoding_format: oneOf('float', 'base64'),
  dimensions: count,
  prompt_name: text,
  ...truncationFields,
  ...clientFields,
}

export function embeddingsRoute(context: ApiContext): Route {
  const entry = object({ index: 'integer', embedding: anyOf(['number'], 'string') })
  return openAiRoute('/v1/embeddings', {
    description: 'Gives a vector for each text.',
    fields: {
      input: textsOrIds,
      'encoding_format?': enumOf(['float', 'base64']),
      'dimensions?': 'integer',
      ...textOptions,
    },
    response: json(
      'In the order of the input.',
      object({ model: 'string', data: [entry], usage: 'object' }),
    ),
    handle(exchange, given, body) {
      const request = readFields('The request', given, schema)
      // Clients send one of OpenAI's names when their user gave none.
      const isDefault =
        openAiEmbeddingModels.includes(request.model) && !context.catalog.has(String(request.model))
      const model = chooseModel(
        context.catalog,
        isDefault ? undefined : request.model,
        'embeddings',
      )
      predict(context, exchange, model.target, body, { list: embeddingsOf(request, model) })
    },
  })
}

function embeddingsOf(request: Fields<typeof schema>, model: Listing): ItemList {
  const { name } = model.target
  const inputs = inputsIn(request.input, 'input')
  const write = request.encoding_format === 'base64' ? toBase64Text : JSON.stringify
  const cut = cutterFor(request.dimensions, model)
  const { truncate, truncation_direction, prompt_name } = request
  const fields = fieldsFor(model, { truncate, truncation_direction, prompt_name })
  const toItem = itemsFor(model, fields, 'tiktoken', { client_model: request.model })
  const entries = new Array<string>(inputs.length)
  let tokens = 0
  return {
    count: inputs.length,
    nameAt: (position) => `input[${position}]`,
    itemAt: (position) => toItem(inputs[position] ?? ''),
    keep(position, payload) {
      const result = vectorIn(payload, model)
      const kept = cut(result.vector)
      const vector = kept === result.vector ? kept : unit(kept)
      tokens += result.tokens
      entries[position] = `{"object":"embedding","index":${position},"embedding":${write(vector)}}`
    },
    join() {
      const usage = `{"prompt_tokens":${tokens},"total_tokens":${tokens}}`
      const data = `{"object":"list","model":${JSON.stringify(name)},"data":[${entries.join(',')}],"usage":${usage}}`
      return { contentType: jsonType, data }
    },
  }
}

function toBase64Text(vector: readonly number[]): string {
  return `"${Buffer.from(Float32Array.from(vector).buffer).toString('base64')}"`
}
