// OpenAI's /v1/completions and /v1/chat/completions. See docs/openai.md.

import { generatingHandlers } from '../../core/model-package.js'
import { isRecord } from '../../core/records.js'
import { badRequest } from '../../formats/bad-request.js'
import { toJson } from '../../formats/json.js'
import type { Catalog, Listing } from '../../service/catalog.js'
import { readJsonObject } from '../calls/json-body.js'
import type { Predictor } from '../calls/predictor.js'
import type { Route } from '../http/route.js'
import { aboutOpenAi } from './about.js'
import { type CompletionForm, chatForm, textForm } from './completion-forms.js'
import { relayCompletion } from './completion-relay.js'
import { openAiError } from './errors.js'
import { chooseModel } from './models.js'

type Request = Readonly<Record<string, unknown>>

export function completionRoutes(catalog: Catalog, predict: Predictor): Route[] {
  const route = (path: string, form: CompletionForm, inputOf: (it: Request) => Request): Route => ({
    methods: ['POST'],
    paths: [path],
    about: form === chatForm ? aboutOpenAi.chat : aboutOpenAi.completions,
    errorForm: openAiError,
    handle: (exchange) =>
      exchange.withBody((body) => {
        const request = readJsonObject(body)
        const { target } = requireGenerator(chooseModel(catalog, request.model, 'text_generation'))
        refuseUnsupported(request)
        const { stream, stream_options } = request
        if (typeof (stream ?? false) !== 'boolean')
          throw badRequest('"stream" must be true or false.')
        const relay = relayCompletion(exchange, form, {
          model: target.name,
          isStream: stream === true,
          wantsUsage: isRecord(stream_options) && stream_options.include_usage === true,
        })
        predict(exchange, target, Buffer.from(toJson(inputOf(request))), { relay })
      }),
  })
  return [
    route('/v1/completions', textForm, ({ messages, chat_history, ...request }) => {
      const { prompt } = request
      if (Array.isArray(prompt) ? prompt.length > 0 : typeof prompt === 'string') return request
      throw badRequest(
        '"prompt" must be a text, or a list of one or more texts. For messages, call /v1/chat/completions.',
      )
    }),
    route('/v1/chat/completions', chatForm, (request) => {
      if (Array.isArray(request.messages)) return request
      throw badRequest('"messages" must be a list of messages. For a prompt, call /v1/completions.')
    }),
  ]
}

function requireGenerator(listing: Listing): Listing {
  const { builtInHandler } = listing.callable.last ?? listing.callable.first
  if (builtInHandler === undefined || generatingHandlers.includes(builtInHandler)) return listing
  throw badRequest(
    `${listing.target.name} answers with the ${builtInHandler} handler, which generates no text. Name another model.`,
  )
}

/** An answer that passed over these would look right and be wrong. */
function refuseUnsupported(request: Request): void {
  const hasItems = (value: unknown): boolean => Array.isArray(value) && value.length > 0
  const asked = {
    tools: hasItems(request.tools) && request.tool_choice !== 'none',
    functions: hasItems(request.functions) && request.function_call !== 'none',
    response_format: isRecord(request.response_format) && request.response_format.type !== 'text',
    logprobs: (request.logprobs ?? false) !== false,
    echo: request.echo === true,
    suffix: Boolean(request.suffix),
  }
  const [key] = Object.entries(asked).find(([, isAsked]) => isAsked) ?? []
  if (key !== undefined) throw badRequest(`"${key}" is not supported. Leave it out.`)
}
