// A chat model's own Jinja template, rendered with the variables that transformers gives it.

import { isRecord } from '../../src/base/core/collections.js'
import { badRequest, messageOf } from '../../src/base/core/errors.js'
import { valueType } from '../../src/base/core/values.js'
import { FieldError } from '../../src/base/formats/fields.js'
import { pickJsonFields, readText } from '../shared/model-files.js'
import { readTokenizerConfig } from '../shared/text/tokenizer-config.js'
import type { ChatFormat } from './chat-format.js'
import {
  type Conversation,
  joinedLines,
  type Message,
  reasoningKeys,
  splitOpening,
  textOf,
} from './conversation.js'
import type { Template } from './jinja/template.js'

const ownFile = 'chat_template.jinja'

/** The last is a processor's, which transformers' tokenizers do not read. */
const jsonFiles = ['tokenizer_config.json', 'chat_template.json']

const templateKind = valueType('a text, or a list with a template named "default"', (value) => {
  const chosen = Array.isArray(value)
    ? value.filter(isRecord).findLast(({ name }) => name === 'default')?.template
    : isRecord(value)
      ? value.default
      : value
  return typeof chosen === 'string' ? chosen : undefined
})

/** To `apply_chat_template` these are options, not variables. */
const reservedNames = `messages conversation tools chat_template add_generation_prompt
  continue_final_message tokenize sanitize_control_tokens padding truncation max_length
  return_tensors return_dict return_assistant_tokens_mask tokenizer_kwargs`.split(/\s+/)

/** Undefined if the model has none. */
export async function loadChatTemplate(modelDir: string): Promise<ChatFormat | undefined> {
  const [name, source] = findTemplate(modelDir) ?? []
  if (name === undefined || source === undefined) return undefined
  const { compileTemplate } = await import('./jinja/template.js')
  let template: Template
  try {
    if (source.trim() === '') throw new Error('it is empty')
    template = compileTemplate(source)
  } catch (error) {
    throw new Error(
      `The chat template in ${name} cannot be read: ${messageOf(error)}. Correct it, or give the handler a formatter.`,
    )
  }
  const given = { ...readTokenizerConfig(modelDir).tokensByName, tools: null, documents: null }
  return {
    name,
    isChatTemplate: true,
    dropsMessages: 'ifAsked',
    words: template.words,
    render(conversation) {
      const { variables, ending } = conversation
      const reserved = reservedNames.find((key) => (variables[key] ?? null) !== null)
      if (reserved !== undefined) {
        const message = `chat_template_kwargs cannot hold ${reserved}. Remove it.`
        throw new FieldError(message, 'chat_template_kwargs')
      }
      const add_generation_prompt = ending === 'reply'
      const render = (messages: readonly Message[]): string =>
        template.render({ ...given, ...variables, messages, add_generation_prompt })
      try {
        return render(withPartsRead(withMemory(conversation), render).map(withReasoning))
      } catch (error) {
        throw badRequest(`The model's chat template rejects these messages: ${messageOf(error)}`)
      }
    },
    stopWords: () => [],
  }
}

function findTemplate(modelDir: string): [name: string, source: string] | undefined {
  const source = readText(modelDir, ownFile)
  if (source !== undefined) return [ownFile, source]
  for (const name of jsonFiles) {
    const { chat_template } = pickJsonFields(modelDir, name, { chat_template: templateKind })
    if (chat_template) return [name, chat_template]
  }
  return undefined
}

/** Many templates take only one system message, so a memory and a prompt share it. */
function withMemory({ memory, prompt, messages }: Conversation): readonly Message[] {
  if (memory === '' && prompt === '') return messages
  const [opening, turns] = splitOpening(messages)
  const content = joinedLines(memory, ...opening.map(textOf), prompt)
  return [{ role: 'system', content }, ...turns]
}

/** transformers gives a message's reasoning under both of the names that templates read. */
function withReasoning(message: Message): Message {
  const reasoning = reasoningKeys.map((key) => message[key]).find((it) => it !== undefined)
  if (reasoning === undefined) return message
  return { thinking: reasoning, ...message, reasoning_content: reasoning }
}

/**
 * OpenAI's clients may send any content as a list of parts. A template that knows only texts would
 * fail, drop the list, or print it with its brackets, so for such a role the parts are joined.
 */
function withPartsRead(
  messages: readonly Message[],
  render: (messages: readonly Message[]) => string,
): Message[] {
  const texts = ['First part of a probe', 'Second part of a probe']
  const parts = texts.map((text) => ({ type: 'text' as const, text }))
  const joined = messages.map((it) => (it.content ? { ...it, content: textOf(it) } : it))
  const shows = (at: number, content: Message['content']): boolean => {
    try {
      const prompt = render(joined.map((it, index) => (index === at ? { ...it, content } : it)))
      return texts.every((text) => prompt.includes(text) && !prompt.includes(`'text': '${text}'`))
    } catch {
      return false
    }
  }
  const joins = new Map<string, boolean>()
  return messages.map((message, at) => {
    const { role, content } = message
    if (!Array.isArray(content)) return message
    if (!joins.has(role)) joins.set(role, !shows(at, parts) && shows(at, texts.join('\n')))
    return joins.get(role) ? { ...message, content: textOf(message) } : message
  })
}
