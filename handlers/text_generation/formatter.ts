// The `formatter` setting: five small templates with names in braces.

import { flag, text } from '../../src/base/core/values.js'
import { FieldError, readFields } from '../../src/base/formats/fields.js'
import { preview } from '../../src/base/formats/messages.js'
import type { ChatFormat } from './chat-format.js'
import { joinedLines, splitOpening, textOf } from './conversation.js'

const source = 'The formatter in model-config.yaml'

const defaults = {
  memory_template: '{memory}\n',
  prompt_template: '{prompt}\n',
  bot_template: '{bot_name}: {message}\n',
  user_template: '{user_name}: {message}\n',
  response_template: '{bot_name}:',
}

type TemplateName = keyof typeof defaults

const templateNames = Object.keys(defaults) as TemplateName[]
const schema = {
  ...Object.fromEntries(templateNames.map((name) => [name, text])),
  truncate_by_message: flag,
}

const slotNames: Readonly<Record<TemplateName, readonly string[]>> = {
  memory_template: ['memory'],
  prompt_template: ['prompt'],
  bot_template: ['message'],
  user_template: ['message'],
  response_template: [],
}

/** Each user's name is a stopping word, which is looked for at every token. */
const maxUsers = 64

/** As in Python's `str.format`, a doubled brace is a brace. */
const slot = /\{\{|\}\}|\{\s*(\w+)\s*\}/g

export function readFormatter(setting: unknown): ChatFormat {
  const { truncate_by_message, ...given } = readFields(source, setting, schema)
  const templates = { ...defaults, ...given }
  for (const name of templateNames) checkSlots(name, templates[name])

  const byDefault = setting === undefined ? 'ifAsked' : 'never'
  return {
    name: setting === undefined ? 'default formatter' : 'formatter',
    isChatTemplate: false,
    dropsMessages: truncate_by_message ? 'always' : byDefault,
    words: new Set(),
    render({ prompt, botName, userName, ending, variables, ...chat }) {
      if (Object.keys(variables).length > 0) {
        const message =
          'chat_template_kwargs is for a chat template, and this model has a formatter. Leave it out.'
        throw new FieldError(message, 'chat_template_kwargs')
      }
      const [opening, messages] = splitOpening(chat.messages)
      const memory = joinedLines(chat.memory, ...opening.map(textOf))
      const names = { bot_name: botName, user_name: userName }
      const turns = messages.map((message) => {
        const [{ role, name }, content] = [message, textOf(message)]
        if (role === 'system') return fill(templates.prompt_template, { ...names, prompt: content })
        const [template, speaker] =
          role === 'assistant'
            ? [templates.bot_template, { bot_name: name || botName }]
            : [templates.user_template, { user_name: name || userName }]
        return fill(template, { ...names, ...speaker, message: content })
      })
      return [
        memory && fill(templates.memory_template, { ...names, memory }),
        prompt && fill(templates.prompt_template, { ...names, prompt }),
        ...turns,
        ending === 'reply' ? fill(templates.response_template, names) : '',
      ].join('')
    },
    stopWords({ userName, messages }) {
      if ('user_template' in given) return []
      const latestFirst = messages.filter(({ role }) => role === 'user').reverse()
      const users = new Set([userName, ...latestFirst.flatMap(({ name }) => name || [])])
      return [...users].slice(0, maxUsers).map((name) => `\n${name}:`)
    },
  }
}

/** In one pass, so that braces in a value stay as they are. */
function fill(template: string, values: Readonly<Record<string, string>>): string {
  return template.replace(slot, (whole, name?: string) =>
    name === undefined ? whole.slice(1) : (values[name] ?? ''),
  )
}

function checkSlots(key: TemplateName, template: string): void {
  const allowed = [...slotNames[key], 'bot_name', 'user_name']
  const used = [...template.matchAll(slot)].flatMap(([, name]) => name ?? [])
  const unknown = used.find((name) => !allowed.includes(name))
  if (unknown !== undefined) {
    const choices = allowed.map((name) => `{${name}}`).join(', ')
    throw new Error(
      `${source}: ${key} has {${unknown}}, but can hold only ${choices}. For a brace itself, write two.`,
    )
  }
  if (allowed.includes('message') && !used.includes('message')) {
    throw new Error(`${source}: ${key} is ${preview(template)}, which lacks {message}. Add it.`)
  }
}
