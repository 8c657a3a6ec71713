// A model's traffic weights, and the feedback by which its versions are rated.

import { readDocument } from '../../base/formats/document.js'
import { feedbackBody, trafficBody } from '../../serving/traffic/request-bodies.js'
import { type Route, route } from '../http/route.js'
import { enumOf, json, mapOf, object, orNull, type Shape } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'

export const versionStatuses = ['deployed', 'inactive', 'torndown']

export const trafficFields: Record<string, Shape> = {
  percent: 'number',
  battles: 'integer',
  wins: 'integer',
  winRatio: orNull('number'),
  rating: orNull('number'),
  ratingInterval: orNull(['number']),
  'retired?': object({ at: 'date-time', reason: 'string' }),
}

const report = json(
  'The settings, and how each version stands.',
  object({
    model: 'string',
    weights: mapOf('number'),
    'stickyHeader?': 'string',
    'retire?': object({ confidence: 'number', tearDownAfter: 'number' }),
    versions: [object({ version: 'string', status: enumOf(versionStatuses), ...trafficFields })],
  }),
)

export function trafficRoutes({ traffic }: ApiContext): Route[] {
  return [
    route('GET', '/models/:model/traffic', {
      description: "Gives a model's weights and ratings.",
      responses: { 200: report },
      respond: (exchange) => traffic.describe(exchange.param('model')),
    }),
    route('PUT', '/models/:model/traffic', {
      description: "Divides a model's traffic among its versions.",
      body: json('A key that is left out stays as it is.', trafficBody.schema ?? {}),
      responses: {
        200: report,
        405: 'Retiring needs the model API, which is off.',
        507: 'It cannot be saved.',
      },
      async respond(exchange) {
        const model = exchange.param('model')
        await traffic.update(model, await readDocument(await exchange.body(), 'body', trafficBody))
        return traffic.describe(model)
      },
    }),
  ]
}

export function feedbackRoute({ traffic }: ApiContext): Route {
  const verdict = object({ recorded: 'boolean', 'reason?': 'string' })
  return route('POST', '/feedback', {
    description: 'Records which of two responses won. Each counts once against each other version.',
    body: json("Each response's x-request-id and x-model-version.", feedbackBody.schema ?? {}),
    responses: {
      200: json('Whether it counts, or why not.', verdict),
      409: 'The other response has already won.',
      507: 'It cannot be saved.',
    },
    async respond(exchange) {
      const feedback = await readDocument(await exchange.body(), 'body', feedbackBody)
      const reason = await traffic.addFeedback(feedback)
      return { recorded: reason === undefined, reason }
    },
  })
}
