// OpenAI's /v1/embeddings. See docs/openai.md.

import { isRecord } from '../../base/core/collections.js'
import { badRequest } from '../../base/core/errors.js'
import { anything, count, oneOf, text } from '../../base/core/values.js'
import { jsonType } from '../../base/formats/body.js'
import { clientFields, truncationFields } from '../../base/formats/client-fields.js'
import { type Fields, readFields } from '../../base/formats/fields.js'
import type { Listing } from '../../serving/catalog.js'
import { type ItemList, textItem } from '../../serving/list-requests.js'
import type { Route } from '../http/route.js'
import { anyOf, enumOf, json, object } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'
import { chooseModel } from './models.js'
import { fieldsFor, findWithin, isNumbers, readResult } from './results.js'
import { oneOrMoreTexts, openAiRoute, textOptions } from './route.js'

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
      input: oneOrMoreTexts,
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
      const model = chooseModel(context.catalog, request.model, 'embeddings')
      predict(context, exchange, model.target, body, { list: embeddingsOf(request, model) })
    },
  })
}

function embeddingsOf(request: Fields<typeof schema>, model: Listing): ItemList {
  const { name } = model.target
  const texts = textsIn(request.input)
  const write = request.encoding_format === 'base64' ? toBase64Text : JSON.stringify
  const resize = resizerFor(request.dimensions, model)
  const { truncate, truncation_direction, prompt_name } = request
  const fields = fieldsFor(model, { truncate, truncation_direction, prompt_name })
  const entries = new Array<string>(texts.length)
  let tokens = 0
  return {
    count: texts.length,
    nameAt: (position) => `input[${position}]`,
    itemAt: (position) => ({ ...textItem(texts[position] ?? ''), fields }),
    keep(position, payload) {
      const result = readResult(payload)
      const vector = findWithin(result.value, ['embedding', 'embeddings'], isNumbers)
      if (vector === undefined)
        throw badRequest(
          `${name} is no embedding model: its response to a text is not a list of numbers.`,
        )
      tokens += result.tokens
      entries[position] =
        `{"object":"embedding","index":${position},"embedding":${write(resize(vector))}}`
    },
    join() {
      const usage = `{"prompt_tokens":${tokens},"total_tokens":${tokens}}`
      const data = `{"object":"list","model":${JSON.stringify(name)},"data":[${entries.join(',')}],"usage":${usage}}`
      return { contentType: jsonType, data }
    },
  }
}

function textsIn(input: unknown): string[] {
  const items: unknown[] = Array.isArray(input) ? input : [input]
  if (items.length > 0 && items.every((item) => typeof item === 'string')) return items
  if (isNumbers(items) || isNumbers(items[0])) {
    throw badRequest(
      `"input" holds token ids, which are those of the client's tokenizer and not this model's. Send the texts; in LangChain, set check_embedding_ctx_length=False.`,
    )
  }
  throw badRequest('"input" must be a text, or a list of one or more texts.')
}

function toBase64Text(vector: readonly number[]): string {
  return `"${Buffer.from(Float32Array.from(vector).buffer).toString('base64')}"`
}

/** Only a model that was trained for it keeps its meaning when its vector is cut. */
function resizerFor(
  dimensions: number | undefined,
  { target, servable }: Listing,
): (vector: number[]) => number[] {
  if (dimensions === undefined) return (vector) => vector
  const { handler } = (servable.last ?? servable.first).settings.document
  const mayCut = isRecord(handler) && String(handler.matryoshka).toLowerCase() === 'true'
  return (vector) => {
    if (dimensions === vector.length) return vector
    if (dimensions > vector.length || !mayCut) {
      const advice =
        dimensions > vector.length
          ? ''
          : ' If it was trained to be shortened, set the handler setting "matryoshka".'
      throw badRequest(
        `${target.name} gives ${vector.length} dimensions, not ${dimensions}.${advice}`,
      )
    }
    const kept = vector.slice(0, dimensions)
    const length = Math.sqrt(kept.reduce((sum, value) => sum + value * value, 0)) || 1
    return kept.map((value) => Math.fround(value / length))
  }
}
