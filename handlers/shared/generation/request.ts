// Splits a request into its texts and its parameters. Each of its fields is applied or rejected.

import { isRecord } from '../../../src/base/core/collections.js'
import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerRequest } from '../../../src/base/core/handler.js'
import { FieldError, readFields, type Schema } from '../../../src/base/formats/fields.js'
import { preview } from '../../../src/base/formats/messages.js'
import { filterKeys, inputKey, type Keyed, parametersIn, payloadOf } from '../request.js'
import { checkText, decodeInputText } from '../text/request.js'
import { type Parameters, resolveAliases } from './parameters.js'

const names = ['prompt', 'inputs', 'input', 'text', 'data', 'body']
const chatNames = ['messages', 'chat_history']
/** They stand beside a chat, and conversation.ts reads them. */
const chatKeys = [
  'memory',
  'prompt',
  'chat_template_kwargs',
  'continue_final_message',
  'add_generation_prompt',
]
/** What stands beside the text when a generator's response is the next node's request. */
const responseKeys = ['finish_reason', 'usage', 'score']
const maxPrompts = 1024

export interface GenerationRequest {
  /** The JSON object that came, less its nulls. Undefined for a bare text or list. */
  readonly body: Keyed | undefined
  readonly input: unknown
  readonly parameters: Parameters
}

export function parseRequest(
  request: HandlerRequest,
  schema: Schema,
  takesChats: boolean,
): GenerationRequest {
  const [payload, fields] = [payloadOf(request, names), parametersIn(request, names)]
  const read = (...sources: unknown[]): Parameters =>
    resolveAliases('The request', ...sources.map((it) => readFields('The request', it, schema)))
  if (!isRecord(payload)) return { body: undefined, input: payload, parameters: read(fields) }
  const body = filterKeys(payload, (_, value) => value !== null)
  const chatName = takesChats ? inputKey(body, chatNames) : undefined
  const inputName = chatName ?? inputKey(body, names)
  if (inputName === undefined) {
    throw badRequest(`Expected a text as the body or under "prompt", but got ${preview(body)}.`)
  }
  const chatKey = chatKeys.find((key) => key !== 'prompt' && Object.hasOwn(body, key))
  if (takesChats && chatName === undefined && chatKey !== undefined) {
    throw new FieldError(`${chatKey} is for a chat. Send "messages", or leave it out.`, chatKey)
  }
  if (!isRecord(body.parameters ?? {})) {
    throw badRequest(`"parameters" must be a map, not ${preview(body.parameters)}.`)
  }
  const taken = [
    inputName,
    'parameters',
    ...(chatName === undefined ? [] : chatKeys),
    ...(request.parents.length > 0 ? responseKeys : []),
  ]
  const rest = filterKeys(body, (key) => !taken.includes(key))
  const parameters = read(fields, rest, body.parameters)
  if (chatName !== undefined && parameters.truncation_direction === 'right') {
    throw badRequest('A chat loses its oldest messages. Leave truncation_direction out.')
  }
  return { body, input: body[inputName], parameters }
}

export function textsIn({ input }: GenerationRequest): string[] {
  const items: unknown[] = Array.isArray(input) ? input : [input]
  if (items.length > maxPrompts) {
    throw badRequest(
      `The list has ${items.length} texts, and the limit is ${maxPrompts}. Split it.`,
    )
  }
  return items.map((item) => {
    if (typeof item === 'string' || Buffer.isBuffer(item))
      return checkText(decodeInputText(item), Infinity)
    throw badRequest(`A prompt must be a text, not ${preview(item)}. Token ids are not taken.`)
  })
}
