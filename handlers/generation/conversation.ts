// A chat, as OpenAI's `messages` or as a `chat_history` of senders and messages.

import { isRecord } from '../../src/core/records.js'
import { preview } from '../../src/formats/fields.js'
import { badRequest } from '../shared/errors.js'
import type { Parameters } from './parameters.js'

export interface Message {
  readonly role: string
  readonly content: string
  /** Who wrote it, for a formatter. */
  readonly name?: string | undefined
}

export interface Conversation {
  /** What the bot must never forget: `memory`, and the system messages that open the chat. */
  readonly memory: string
  /** The scene, between the memory and the messages. */
  readonly prompt: string
  readonly botName: string
  readonly userName: string
  readonly messages: readonly Message[]
}

const roles = ['system', 'developer', 'user', 'assistant', 'tool']

/** Undefined if `body` holds no chat. Every text of the caller's goes through `clean`. */
export function conversationIn(
  body: Readonly<Record<string, unknown>>,
  { bot_name = 'Assistant', user_name = 'User' }: Parameters,
  clean: (text: string) => string,
): Conversation | undefined {
  const key = ['messages', 'chat_history'].find((name) => (body[name] ?? null) !== null)
  if (key === undefined) return undefined
  const list = body[key]
  if (!Array.isArray(list) || (list.length === 0 && key === 'messages')) {
    throw badRequest(`"${key}" must be a list of one or more messages, not ${preview(list)}.`)
  }
  const messages = list.map((item: unknown, at): Message => {
    const { role, content, name } = readMessage(item, `${key}[${at}]`, bot_name)
    return { role, content: clean(content), name: name && clean(name) }
  })
  const firstTurn = messages.findIndex(({ role }) => role !== 'system')
  const opening = messages.splice(0, firstTurn < 0 ? messages.length : firstTurn)
  const memory = [clean(textOf(body.memory, 'memory')), ...opening.map((it) => it.content)]
  return {
    memory: memory.filter((part) => part !== '').join('\n'),
    prompt: clean(textOf(body.prompt, 'prompt')),
    botName: clean(bot_name),
    userName: clean(user_name),
    messages,
  }
}

function readMessage(item: unknown, place: string, botName: string): Message {
  if (isRecord(item) && typeof item.sender === 'string' && item.role === undefined) {
    if (item.message === undefined) {
      throw badRequest(`${place} has no "message". Put the message's text there.`)
    }
    const isBot = [botName.toLowerCase(), 'bot', 'assistant'].includes(item.sender.toLowerCase())
    const content = textOf(item.message, `${place}.message`)
    return isBot ? { role: 'assistant', content } : { role: 'user', content, name: item.sender }
  }
  if (!isRecord(item) || typeof item.role !== 'string' || !roles.includes(item.role)) {
    throw badRequest(
      `${place} needs a "content" and a "role" (${roles.join(', ')}), but is ${preview(item)}.`,
    )
  }
  if (item.content === undefined && item.role !== 'assistant') {
    throw badRequest(`${place} has no "content". Put the message's text there.`)
  }
  return {
    role: item.role === 'developer' ? 'system' : item.role,
    content: contentOf(item.content, `${place}.content`),
    name: textOf(item.name, `${place}.name`) || undefined,
  }
}

function contentOf(content: unknown, place: string): string {
  if (!Array.isArray(content)) return textOf(content, place)
  const parts = content.map((part: unknown, at) => {
    if (isRecord(part) && typeof part.text === 'string') return part.text
    throw badRequest(`${place}[${at}] is not a text part, and this model reads only text.`)
  })
  return parts.join('\n')
}

function textOf(value: unknown, place: string): string {
  if (value === undefined || value === null) return ''
  if (typeof value === 'string') return value
  throw badRequest(`${place} must be a text, not ${preview(value)}.`)
}
