// TEI's /tokenize.

import { badRequest } from '../../base/core/errors.js'
import { anything, flag, text } from '../../base/core/values.js'
import { readFields } from '../../base/formats/fields.js'
import { routeOptionsField } from '../../base/formats/route-options.js'
import { type ItemList, textItem } from '../../serving/list-requests.js'
import type { Route } from '../http/route.js'
import { oneOrMoreTexts } from '../openai/route.js'
import { json, object, optional, orNull } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { classifiers } from './classify.js'
import { embedders } from './embed.js'
import { listOfEach } from './results.js'
import { commonFields, type Fit, listRoute, type Request, requireSome } from './route.js'

/** The kinds of model that TEI serves. */
export const teiModels: Fit = {
  kind: 'text embedding model, reranker or text classifier',
  fits: (handler) => embedders.fits(handler) || classifiers.fits(handler),
}

const schema = { inputs: anything, add_special_tokens: flag, prompt_name: text, ...commonFields }

export function tokenizeRoute(context: ApiContext): Route {
  const offset = orNull('integer')
  const token = object({
    id: 'integer',
    text: 'string',
    special: 'boolean',
    start: offset,
    stop: offset,
  })
  return listRoute(context, '/tokenize', {
    description: 'Gives the tokens of each text, however many there are.',
    fit: teiModels,
    fields: {
      inputs: oneOrMoreTexts,
      ...optional({ add_special_tokens: 'boolean', prompt_name: 'string' }),
    },
    response: json('The offsets count UTF-8 bytes.', [[token]]),
    listOf: tokensOf,
    runsNoModel: true,
  })
}

function tokensOf(given: Request): ItemList {
  const { inputs, add_special_tokens, prompt_name } = readFields('The request', given, schema)
  requireSome(inputs)
  const texts: unknown[] = Array.isArray(inputs) ? inputs : [inputs]
  if (!texts.every((it) => typeof it === 'string'))
    throw badRequest('"inputs" must be a text, or a list of texts.')
  const fields = { prompt_name, [routeOptionsField]: { tokenize: true, add_special_tokens } }
  return listOfEach(texts, (it) => ({ ...textItem(it), fields }))
}
