// Triton's model repository extension.

import { flag, readFields } from '../../base/formats/fields.js'
import { parameterMap } from '../../base/formats/open-inference/request-fields.js'
import { readJsonObject } from '../calls/json-body.js'
import { withErrorText } from '../http/error-body.js'
import type { Route } from '../http/route.js'
import { aboutOpenInference } from './about.js'
import { type OpenInferenceCalls, refuseOnPublicPort } from './calls.js'

const indexSchema = { ready: flag }

export function repositoryRoutes(calls: OpenInferenceCalls, { isPublic = false } = {}): Route[] {
  const route = (
    path: string,
    about: Route['about'],
    call: (request: Record<string, unknown>, model: string | undefined) => Promise<unknown>,
  ): Route => ({
    methods: ['POST'],
    paths: [`/v2/repository/${path}`],
    key: 'management',
    about,
    errorForm: withErrorText,
    handle: (exchange) =>
      exchange.withBody(async (body) =>
        exchange.sendJson(
          200,
          (await call(readJsonObject(body, exchange), exchange.param('model'))) ?? {},
        ),
      ),
  })
  return [
    route('index', aboutOpenInference.index, (request) =>
      calls.index(readFields('The request', request, indexSchema).ready === true),
    ),
    route('models/:model/load', aboutOpenInference.load, (request, model) =>
      isPublic ? refuseOnPublicPort() : calls.load(model, parametersIn(request)),
    ),
    route('models/:model/unload', aboutOpenInference.unload, (request, model) =>
      isPublic ? refuseOnPublicPort() : calls.unload(model, parametersIn(request)),
    ),
  ]
}

function parametersIn(request: unknown): object | undefined {
  return readFields('The request', request, { parameters: parameterMap }).parameters
}
