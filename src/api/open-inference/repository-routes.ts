// Triton's model repository extension.

import { parametersOf } from '../../formats/open-inference/message.js'
import { readJsonObject } from '../calls/json-body.js'
import { withErrorText } from '../http/error-body.js'
import type { Route } from '../http/route.js'
import { aboutOpenInference } from './about.js'
import { type OpenInferenceCalls, refuseOnPublicPort } from './calls.js'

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
        exchange.sendJson(200, (await call(readJsonObject(body), exchange.param('model'))) ?? {}),
      ),
  })
  return [
    route('index', aboutOpenInference.index, ({ ready }) => calls.index(ready === true)),
    route('models/:model/load', aboutOpenInference.load, (request, model) =>
      isPublic ? refuseOnPublicPort() : calls.load(model, parametersOf(request)),
    ),
    route('models/:model/unload', aboutOpenInference.unload, (_, model) =>
      isPublic ? refuseOnPublicPort() : calls.unload(model),
    ),
  ]
}
