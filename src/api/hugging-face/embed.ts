// TEI's /embed and /similarity.

import { isRecord } from '../../base/core/collections.js'
import { badRequest } from '../../base/core/errors.js'
import type { Payload } from '../../base/core/inference.js'
import { anything, count, flag, text } from '../../base/core/values.js'
import { jsonType } from '../../base/formats/body.js'
import { truncationFields } from '../../base/formats/client-fields.js'
import { only, readFields } from '../../base/formats/fields.js'
import type { Listing } from '../../serving/catalog.js'
import { type ItemList, textItem } from '../../serving/list-requests.js'
import type { Route } from '../http/route.js'
import { fieldsFor } from '../openai/results.js'
import { textOptions } from '../openai/route.js'
import { cutterFor, inputsIn, itemsFor, textsOrIds, unit, vectorIn } from '../openai/vectors.js'
import { json, object, optional } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { listOfEach } from './results.js'
import { type Fit, handlerOf, listRoute, type Request, requireSome, textFields } from './route.js'

export const embedders: Fit = {
  kind: 'text embedding model',
  fits: ({ openAiRoute }) => openAiRoute === 'embeddings',
  takesOwn: true,
}

const embedSchema = {
  inputs: anything,
  normalize: flag,
  dimensions: count,
  prompt_name: text,
  encoding_format: only('float'),
  parameters: only({}),
  ...textFields,
}

const similarityOptions = { ...truncationFields, prompt_name: text }
const similaritySchema = {
  inputs: anything,
  parameters: anything,
  ...textFields,
  ...similarityOptions,
}

export function embedRoutes(context: ApiContext): Route[] {
  return [
    listRoute(context, '/embed', {
      description: 'Gives a vector for each text.',
      fit: embedders,
      fields: {
        inputs: textsOrIds,
        ...optional({ normalize: 'boolean', dimensions: 'integer' }),
        ...textOptions,
      },
      response: json('In the order of the inputs.', [['number']]),
      listOf: embeddingsOf,
    }),
    listRoute(context, '/similarity', {
      description: 'Compares sentences with one sentence.',
      fit: embedders,
      fields: {
        inputs: object({ source_sentence: 'string', sentences: ['string'] }),
        'parameters?': object(textOptions),
      },
      response: json("The cosine of each sentence's vector with the source's.", ['number']),
      listOf: similaritiesOf,
    }),
  ]
}

/** With `asPrediction`, the shape and the default length are those of `/predictions`. */
export function embeddingsOf(given: Request, model: Listing, asPrediction = false): ItemList {
  const request = readFields('The request', given, embedSchema)
  const { truncate, truncation_direction, prompt_name, dimensions } = request
  const { normalize = asPrediction && dimensions === undefined ? undefined : true } = request
  requireSome(request.inputs)
  const isBuiltIn = handlerOf(model) !== undefined
  const fields = fieldsFor(model, { truncate, truncation_direction, prompt_name })
  const cut = cutterFor(dimensions, model)
  const write = (response: Payload): string => {
    const vector = cut(vectorIn(response, model).vector)
    return JSON.stringify(normalize ? unit(vector) : vector)
  }
  // The worker's own JSON is passed on unread, if it can be.
  const toItem = itemsFor(
    model,
    { ...fields, usage: undefined },
    'own',
    isBuiltIn ? { normalize } : {},
  )
  return listOfEach(inputsIn(request.inputs, 'inputs'), toItem, {
    write: isBuiltIn && dimensions === undefined ? undefined : write,
    isBare: asPrediction && typeof request.inputs === 'string',
  })
}

export function asksForSimilarity({ inputs }: Request): boolean {
  return isRecord(inputs) && 'source_sentence' in inputs
}

export function similaritiesOf(given: Request, model: Listing): ItemList {
  const request = readFields('The request', given, similaritySchema)
  const { truncate, truncation_direction, prompt_name } = request
  const parameters = readFields('"parameters"', request.parameters, similarityOptions)
  const fields = fieldsFor(model, { truncate, truncation_direction, prompt_name, ...parameters })
  const { source_sentence, sentences } = readFields('"inputs"', request.inputs, {
    source_sentence: text,
    sentences: anything,
  })
  const texts: unknown[] = Array.isArray(sentences) ? [source_sentence, ...sentences] : [undefined]
  if (!texts.every((it) => typeof it === 'string'))
    throw badRequest('"inputs" must have a text as "source_sentence", and a list of "sentences".')
  requireSome(sentences, 'sentences')
  const vectors = new Array<number[]>(texts.length)
  return {
    count: texts.length,
    nameAt: (position) => (position === 0 ? 'source_sentence' : `sentences[${position - 1}]`),
    itemAt: (position) => ({ ...textItem(texts[position] ?? ''), fields }),
    keep(position, response) {
      vectors[position] = unit(vectorIn(response, model).vector)
    },
    join() {
      const [source = [], ...others] = vectors
      const cosines = others.map((it) => it.reduce((sum, x, at) => sum + x * (source[at] ?? 0), 0))
      return { contentType: jsonType, data: JSON.stringify(cosines) }
    },
  }
}
