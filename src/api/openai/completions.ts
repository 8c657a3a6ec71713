// OpenAI's /v1/completions and /v1/chat/completions. See docs/openai.md.

import { badRequest } from '../../base/core/errors.js'
import { anything, flag, ignored, valueType } from '../../base/core/values.js'
import { toJson } from '../../base/formats/body.js'
import { unsupportedFields } from '../../base/formats/client-fields.js'
import { only, pickFields, readFields } from '../../base/formats/fields.js'
import type { Listing } from '../../serving/catalog.js'
import type { Exchange } from '../http/exchange.js'
import type { Route } from '../http/route.js'
import { anyContent, object, optional } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'
import {
  type CompletionFormat,
  chatFormat,
  relayCompletion,
  textFormat,
} from './completion-relay.js'
import { chooseModel } from './models.js'
import { oneOrMoreTexts, openAiRoute } from './route.js'

type Request = Readonly<Record<string, unknown>>

/** The model judges the other fields. A handler of the user's own may have its own. */
const routeSchema = {
  ...unsupportedFields,
  stream: valueType('true or false', (value) => (typeof value === 'boolean' ? value : undefined)),
  stream_options: anything,
}

const streamSchema = {
  include_usage: flag,
  include_obfuscation: ignored,
  continuous_usage_stats: only(false),
}

const sampling = optional({
  stream: 'boolean',
  max_tokens: 'integer',
  temperature: 'number',
  top_p: 'number',
  top_k: 'integer',
  min_p: 'number',
  presence_penalty: 'number',
  frequency_penalty: 'number',
  stop: oneOrMoreTexts,
  seed: 'integer',
  n: 'integer',
  best_of: 'integer',
  truncate: 'boolean',
})

export function completionRoutes(context: ApiContext): Route[] {
  function complete(exchange: Exchange, given: Request, format: CompletionFormat): void {
    const request = withoutUnusedTools(given)
    const { target } = requireGenerator(chooseModel(context.catalog, request.model, 'completions'))
    const { stream, stream_options } = pickFields('The request', request, routeSchema)
    const { include_usage } = readFields('stream_options', stream_options, streamSchema)
    if (format === chatFormat) requireMessages(request)
    else requirePrompt(request)
    const relay = relayCompletion(exchange, format, {
      model: target.name,
      isStream: stream === true,
      wantsUsage: include_usage === true,
    })
    predict(context, exchange, target, Buffer.from(toJson(request)), { relay })
  }

  const response = anyContent("OpenAI's JSON, or with stream its server-sent events.")
  return [
    openAiRoute('/v1/completions', {
      description: 'Continues a prompt.',
      fields: { prompt: oneOrMoreTexts, ...sampling },
      response,
      handle: (exchange, request) => complete(exchange, request, textFormat),
    }),
    openAiRoute('/v1/chat/completions', {
      description: 'Continues a conversation.',
      fields: { messages: [object({ role: 'string', content: 'string' })], ...sampling },
      response,
      handle: (exchange, request) => complete(exchange, request, chatFormat),
    }),
  ]
}

function requirePrompt({ prompt, messages, chat_history }: Request): void {
  if ((messages ?? chat_history ?? null) !== null) {
    const key = (messages ?? null) === null ? 'chat_history' : 'messages'
    throw badRequest(`"${key}" is for a chat. Call /v1/chat/completions.`)
  }
  if (Array.isArray(prompt) ? prompt.length > 0 : typeof prompt === 'string') return
  throw badRequest('"prompt" must be a text, or a list of one or more texts.')
}

function requireMessages({ messages }: Request): void {
  if (!Array.isArray(messages))
    throw badRequest('"messages" must be a list of messages. For a prompt, call /v1/completions.')
}

function requireGenerator(listing: Listing): Listing {
  const { builtInHandler } = listing.servable.last ?? listing.servable.first
  if (builtInHandler === undefined || builtInHandler.output === 'generated-text') return listing
  throw badRequest(
    `${listing.target.name} responds with the ${builtInHandler.name} handler, which generates no text. Name another model.`,
  )
}

function withoutUnusedTools(request: Request): Request {
  return {
    ...request,
    ...(request.tool_choice === 'none' && { tools: undefined }),
    ...(request.function_call === 'none' && { functions: undefined }),
  }
}
