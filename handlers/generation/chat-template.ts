// The Jinja template that a chat model's makers wrote.
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { isRecord } from '../../src/core/records.js'
import { badRequest, messageOf } from '../shared/errors.js'
import { readJson } from '../shared/model-files.js'
import { unicodeText } from '../shared/unicode.js'
import type { ChatFormat } from './chat-format.js'

const ownFile = 'chat_template.jinja'

/** `eos_token` and its like, from tokenizer_config.json. */
export function namedTokens(config: unknown): Record<string, string> {
  const named = Object.entries(isRecord(config) ? config : {})
    .filter(([key]) => key.endsWith('_token'))
    .map(([key, token]) => [key, isRecord(token) ? token.content : token])
  return Object.fromEntries(named.filter(([, token]) => typeof token === 'string'))
}

/** Undefined if the model has none. */
export async function loadChatTemplate(modelDir: string): Promise<ChatFormat | undefined> {
  const config = readJson(modelDir, 'tokenizer_config.json')
  const [name, source] = findTemplate(modelDir, config)
  if (source === undefined) return undefined
  const { Template } = await import('@huggingface/jinja')
  const tokens = namedTokens(config)
  let template: InstanceType<typeof Template>
  try {
    // Jinja itself reads every kind of line ending as a newline.
    template = new Template(source.replace(/\r\n?/g, '\n'))
  } catch (error) {
    throw new Error(
      `The chat template in ${name} cannot be read: ${messageOf(error)}. Correct it, or give the handler a formatter.`,
    )
  }
  return {
    name,
    isChatTemplate: true,
    dropsMessages: 'ifAsked',
    render({ memory, prompt, messages }) {
      const system = [memory, prompt].filter((part) => part !== '').join('\n')
      const all = [
        ...(system === '' ? [] : [{ role: 'system', content: system }]),
        ...messages.map(({ role, content, name }) => ({ role, content, ...(name && { name }) })),
      ]
      try {
        return template.render({ ...tokens, messages: all, add_generation_prompt: true })
      } catch (error) {
        throw badRequest(`The model's chat template refuses these messages: ${messageOf(error)}`)
      }
    },
    stopWords: () => [],
  }
}

function findTemplate(modelDir: string, config: unknown): [string, string | undefined] {
  const path = join(modelDir, ownFile)
  if (existsSync(path)) {
    const source = unicodeText(readFileSync(path))
    if (source === undefined) throw new Error(`${ownFile} is not Unicode text. Save it as UTF-8.`)
    return [ownFile, source.trim() === '' ? undefined : source]
  }
  const given = isRecord(config) ? config.chat_template : undefined
  const chosen = Array.isArray(given)
    ? given.filter(isRecord).find(({ name }) => name === 'default')?.template
    : given
  return ['tokenizer_config.json', typeof chosen === 'string' && chosen ? chosen : undefined]
}
