import type { Failure } from '../../base/core/errors.js'
import { readPreferences } from '../calls/prefer.js'
import type { Route } from '../http/route.js'
import type { About } from '../openapi/operation.js'

const offered = ['/predictions/:model', '/predictions/:model/:version', '/wfpredict/:name']

const noJobRoutes: Failure = {
  code: 'BAD_REQUEST',
  message: 'The routes under /inference do not take "Prefer: respond-async".',
  detail:
    "A job's answer is not served here. Send it to the inference port, or wait with an Idempotency-Key.",
}

/**
 * The inference API's predictions for the management port, which may be the only one that a browser
 * reaches. They have a prefix because TorchServe answers 404 there. So that no link can open a
 * model's answer as a page of the console's origin, they take only POST, and leave out a job's routes.
 */
export function predictionRoutes(inferenceRoutes: readonly Route[]): Route[] {
  return inferenceRoutes.flatMap(({ paths: all, about, handle }): Route | [] => {
    const paths = all.filter((it) => offered.includes(it)).map((it) => `/inference${it}`)
    if (paths.length === 0) return []
    return {
      methods: ['POST'],
      paths,
      key: 'inference',
      about: typeof about === 'object' ? withoutAsync(about) : about,
      handle: (exchange) =>
        readPreferences(exchange.raw.headers.prefer).respondAsync
          ? exchange.fail(noJobRoutes)
          : handle(exchange),
    }
  })
}

function withoutAsync(about: About): About {
  const { Prefer: _prefer, ...headers } = about.headers ?? {}
  const { 202: _accepted, ...responses } = about.responses
  return { ...about, headers, responses }
}
