// TEI's /predict, and a classifier's response as Hugging Face's clients read it.

import { badRequest } from '../../base/core/errors.js'
import type { Payload } from '../../base/core/inference.js'
import { anything, flag } from '../../base/core/values.js'
import { textOf } from '../../base/formats/body.js'
import { readFields } from '../../base/formats/fields.js'
import { routeOptionsField } from '../../base/formats/route-options.js'
import type { Listing } from '../../serving/catalog.js'
import { type ItemList, jsonItem } from '../../serving/list-requests.js'
import type { Route } from '../http/route.js'
import { teiScoreOptions } from '../openai/rerank.js'
import { anyOf, enumOf, json, object, optional } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { listOfEach } from './results.js'
import { type Fit, handlerOf, listRoute, type Request, requireSome, textFields } from './route.js'

export const classifiers: Fit = {
  kind: 'text classifier',
  fits: ({ input, output }) => input === 'text' && (output === 'classes' || output === 'score'),
  prefers: ({ output }) => output === 'classes',
}

/** transformers' name for a class that has none. */
export const rerankerLabel = 'LABEL_0'

const schema = { inputs: anything, raw_scores: flag, ...textFields }

export function predictRoute(context: ApiContext): Route {
  const labelled = object({ label: 'string', score: 'number' })
  return listRoute(context, '/predict', {
    description: 'Classifies a text, a pair of texts, or a list of lists of one or two.',
    fit: classifiers,
    fields: {
      inputs: anyOf('string', ['string'], [['string']]),
      ...optional({ raw_scores: 'boolean', truncate: 'boolean' }),
      'truncation_direction?': enumOf(['left', 'right']),
    },
    response: json('The best first.', anyOf([labelled], [[labelled]])),
    listOf: predictionsOf,
  })
}

function predictionsOf(given: Request, model: Listing): ItemList {
  const request = readFields('The request', given, schema)
  const { inputs, raw_scores, truncate, truncation_direction } = request
  requireSome(inputs)
  const isBatch = Array.isArray(inputs) && Array.isArray(inputs[0])
  const sequences: unknown[] = isBatch ? inputs : [typeof inputs === 'string' ? [inputs] : inputs]
  if (!sequences.every(isSequence)) {
    throw badRequest(
      '"inputs" must be a text, a pair [A, B], or a batch such as [[A], [B], [A, B]]. Texts in one list are read as a pair.',
    )
  }
  const scoring =
    handlerOf(model)?.output === 'score'
      ? { raw_scores, ...teiScoreOptions(model) }
      : raw_scores && { [routeOptionsField]: { function_to_apply: 'none' } }
  const fields = { truncate, truncation_direction, ...scoring }
  const write = (response: Payload): string => {
    const result: number | Scores = JSON.parse(textOf(response))
    return JSON.stringify(
      labelled(typeof result === 'number' ? { [rerankerLabel]: result } : result),
    )
  }
  return listOfEach(
    sequences,
    ([text, text_pair]) => ({ ...jsonItem({ text, text_pair }), fields }),
    {
      write,
      isBare: !isBatch,
    },
  )
}

function isSequence(value: unknown): value is [string, string?] {
  if (!Array.isArray(value) || value.length < 1 || value.length > 2) return false
  return value.every((it) => typeof it === 'string')
}

export type Scores = Readonly<Record<string, number>>

/** Sorted again, since parsing puts the labels that look like integers first. */
export function labelled(scores: Scores): { label: string; score: number }[] {
  return Object.entries(scores)
    .map(([label, score]) => ({ label, score }))
    .sort((one, other) => other.score - one.score)
}
