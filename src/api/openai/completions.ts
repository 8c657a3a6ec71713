// OpenAI's /v1/completions and /v1/chat/completions. See docs/openai.md.

import { badRequest } from '../../base/core/errors.js'
import { toJson } from '../../base/formats/body.js'
import { unsupportedFields } from '../../base/formats/client-fields.js'
import {
  anything,
  flag,
  ignored,
  kind,
  only,
  pickFields,
  readFields,
} from '../../base/formats/fields.js'
import type { Catalog, Listing } from '../../serving/catalog.js'
import { readJsonObject } from '../calls/json-body.js'
import type { Predictor } from '../calls/predictor.js'
import type { Route } from '../http/route.js'
import { aboutOpenAi } from './about.js'
import { type CompletionForm, chatForm, textForm } from './completion-forms.js'
import { relayCompletion } from './completion-relay.js'
import { openAiError } from './errors.js'
import { chooseModel } from './models.js'

type Request = Readonly<Record<string, unknown>>

/** The model judges the other fields. A handler of the user's own may have its own. */
const routeSchema = {
  ...unsupportedFields,
  stream: kind('true or false', (value) => (typeof value === 'boolean' ? value : undefined)),
  stream_options: anything,
}

const streamSchema = {
  include_usage: flag,
  include_obfuscation: ignored,
  continuous_usage_stats: only(false),
}

export function completionRoutes(catalog: Catalog, predict: Predictor): Route[] {
  const route = (path: string, form: CompletionForm, inputOf: (it: Request) => Request): Route => ({
    methods: ['POST'],
    paths: [path],
    about: form === chatForm ? aboutOpenAi.chat : aboutOpenAi.completions,
    errorForm: openAiError,
    handle: (exchange) =>
      exchange.withBody((body) => {
        const request = withoutUnusedTools(readJsonObject(body, exchange))
        const { target } = requireGenerator(chooseModel(catalog, request.model, 'completions'))
        const { stream, stream_options } = pickFields('The request', request, routeSchema)
        const { include_usage } = readFields('stream_options', stream_options, streamSchema)
        const relay = relayCompletion(exchange, form, {
          model: target.name,
          isStream: stream === true,
          wantsUsage: include_usage === true,
        })
        predict(exchange, target, Buffer.from(toJson(inputOf(request))), { relay })
      }),
  })
  return [
    route('/v1/completions', textForm, (request) => {
      const { prompt, messages, chat_history } = request
      if ((messages ?? chat_history ?? null) !== null) {
        const key = (messages ?? null) === null ? 'chat_history' : 'messages'
        throw badRequest(`"${key}" is for a chat. Call /v1/chat/completions.`)
      }
      if (Array.isArray(prompt) ? prompt.length > 0 : typeof prompt === 'string') return request
      throw badRequest('"prompt" must be a text, or a list of one or more texts.')
    }),
    route('/v1/chat/completions', chatForm, (request) => {
      if (Array.isArray(request.messages)) return request
      throw badRequest('"messages" must be a list of messages. For a prompt, call /v1/completions.')
    }),
  ]
}

function requireGenerator(listing: Listing): Listing {
  const { builtInHandler } = listing.callable.last ?? listing.callable.first
  if (builtInHandler === undefined || builtInHandler.output === 'generated-text') return listing
  throw badRequest(
    `${listing.target.name} answers with the ${builtInHandler.name} handler, which generates no text. Name another model.`,
  )
}

function withoutUnusedTools(request: Request): Request {
  return {
    ...request,
    ...(request.tool_choice === 'none' && { tools: undefined }),
    ...(request.function_call === 'none' && { functions: undefined }),
  }
}
