// A chat, as OpenAI's `messages` or as a `chat_history` of senders and messages.

import { isRecord } from '../../src/base/core/collections.js'
import { badRequest } from '../../src/base/core/errors.js'
import { anything, flag, ignored, oneOf, text } from '../../src/base/core/values.js'
import { only, pickFields, readFields } from '../../src/base/formats/fields.js'
import { preview } from '../../src/base/formats/messages.js'
import type { Parameters } from '../shared/generation/parameters.js'
import { jsonObject } from '../shared/model-files.js'
import { filterKeys, isGiven, type Keyed } from '../shared/request.js'

/** With the keys that were sent, in their order, less those that were null. */
export interface Message extends Keyed {
  readonly role: string
  readonly content?: string | readonly { readonly type: 'text'; readonly text: string }[]
  readonly name?: string
}

export interface Conversation {
  /** What the bot must never forget, as are the system messages that open the chat. */
  readonly memory: string
  /** The scene, between the memory and the messages. */
  readonly prompt: string
  readonly botName: string
  readonly userName: string
  readonly messages: readonly Message[]
  /** What follows the last message: the start of a new reply, more of that message, or nothing. */
  readonly ending: 'reply' | 'continued' | 'none'
  /** For a chat template. */
  readonly variables: Keyed
}

/** What reading a conversation needs to know of the model. */
interface ChatReader {
  /** Among these are the keys and the roles that the chat's format knows. */
  readonly words: ReadonlySet<string>
  /** Escapes special tokens. Every text from the client goes through it. */
  clean(text: string): string
}

const roles = ['system', 'developer', 'user', 'assistant', 'tool']

/** The first is what most templates read. */
export const reasoningKeys = ['reasoning_content', 'thinking', 'reasoning']

const chatSchema = {
  memory: text,
  prompt: text,
  add_generation_prompt: flag,
  continue_final_message: flag,
  chat_template_kwargs: jsonObject,
}

const messageSchema = {
  role: text,
  content: anything,
  name: text,
  tool_call_id: text,
  ...Object.fromEntries(reasoningKeys.map((key) => [key, text])),
}

/** The rest of OpenAI's keys, where the format does not read them. */
const unreadSchema = {
  ...messageSchema,
  tool_calls: only([]),
  function_call: only(),
  audio: only(),
  refusal: only(''),
  annotations: ignored,
  cache_control: ignored,
}

const partSchema = {
  type: oneOf('text', 'input_text', 'output_text'),
  text,
  annotations: ignored,
  cache_control: ignored,
}

const senderSchema = { sender: text, message: text }

/** Undefined if `body` holds no chat. */
export function conversationIn(
  body: Keyed,
  { bot_name = 'Assistant', user_name = 'User' }: Parameters,
  reader: ChatReader,
): Conversation | undefined {
  const key = ['messages', 'chat_history'].find((name) => isGiven(body[name]))
  if (key === undefined) return undefined
  const list = body[key]
  if (!Array.isArray(list) || (list.length === 0 && key === 'messages')) {
    throw badRequest(`"${key}" must be a list of one or more messages, not ${preview(list)}.`)
  }
  const given = pickFields('The request', body, chatSchema)
  const { continue_final_message: continues, add_generation_prompt: addsPrompt = !continues } =
    given
  if (continues && addsPrompt) {
    throw badRequest('continue_final_message and add_generation_prompt are both true. Keep one.')
  }
  const messages = list.map((item: unknown, at) =>
    isRecord(item) && typeof item.sender === 'string' && !isGiven(item.role)
      ? readSenderMessage(item, `${key}[${at}]`, bot_name)
      : readMessage(item, `${key}[${at}]`, reader),
  )
  const conversation: Conversation = {
    memory: given.memory ?? '',
    prompt: given.prompt ?? '',
    botName: bot_name,
    userName: user_name,
    messages,
    ending: continues ? 'continued' : addsPrompt ? 'reply' : 'none',
    variables: given.chat_template_kwargs ?? {},
  }
  return escapeAll(conversation, reader.clean) as Conversation
}

/** The system messages that open a chat, and the rest. */
export function splitOpening(messages: readonly Message[]): [Message[], Message[]] {
  const firstTurn = messages.findIndex(({ role }) => role !== 'system' && role !== 'developer')
  const at = firstTurn < 0 ? messages.length : firstTurn
  return [messages.slice(0, at), messages.slice(at)]
}

export function textOf({ content = '' }: Message): string {
  return typeof content === 'string' ? content : content.map((part) => part.text).join('\n')
}

export function joinedLines(...texts: readonly string[]): string {
  return texts.filter((it) => it !== '').join('\n')
}

function readSenderMessage(item: Keyed, place: string, botName: string): Message {
  const { sender = '', message: content } = readFields(place, item, senderSchema)
  if (content === undefined) {
    throw badRequest(`${place} has no "message". Put the message's text there.`)
  }
  const isBot = [botName.toLowerCase(), 'bot', 'assistant'].includes(sender.toLowerCase())
  return isBot ? { role: 'assistant', content } : { role: 'user', content, name: sender }
}

function readMessage(item: unknown, place: string, { words, clean }: ChatReader): Message {
  const role = isRecord(item) && typeof item.role === 'string' ? item.role : ''
  if (!isRecord(item) || !roles.includes(role)) {
    throw badRequest(
      `${place} needs a "content" and a "role" (${roles.join(', ')}), but is ${preview(item)}.`,
    )
  }
  const given = filterKeys(item, (_, value) => value !== null)
  const toCheck = filterKeys(given, (key) => Object.hasOwn(messageSchema, key) || !words.has(key))
  const { content } = readFields(place, toCheck, unreadSchema)
  if (content === undefined && role !== 'assistant') {
    throw badRequest(`${place} has no "content". Put the message's text there.`)
  }
  return {
    ...given,
    role: role === 'developer' && !words.has(role) ? 'system' : role,
    ...(content !== undefined && { content: contentOf(content, `${place}.content`, clean) }),
  }
}

function contentOf(
  content: unknown,
  place: string,
  clean: ChatReader['clean'],
): Message['content'] {
  if (typeof content === 'string') return content
  if (!Array.isArray(content)) throw badRequest(`${place} must be a text, not ${preview(content)}.`)
  const texts = content.map((part: unknown, at) => {
    if (!isRecord(part) || typeof part.text !== 'string') {
      throw badRequest(`${place}[${at}] is not a text part, and this model reads only text.`)
    }
    readFields(`${place}[${at}]`, part, partSchema)
    return part.text
  })
  // A template may trim parts and join them, which must not put a special token together.
  const bare = texts.map((it) => it.replace(/[\s\p{Cc}]/gu, ''))
  const formsSpecialToken = clean(bare.join('')) !== bare.map(clean).join('')
  return (formsSpecialToken ? [texts.join('\n')] : texts).map((it) => ({ type: 'text', text: it }))
}

/** Keys too, since a template may print them. */
function escapeAll(json: unknown, clean: ChatReader['clean']): unknown {
  if (typeof json === 'string') return clean(json)
  if (Array.isArray(json)) return json.map((item) => escapeAll(item, clean))
  if (!isRecord(json)) return json
  return Object.fromEntries(
    Object.entries(json).map(([key, value]) => [clean(key), escapeAll(value, clean)]),
  )
}
