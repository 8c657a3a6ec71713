// How a conversation becomes a prompt, and what is dropped when it is too long.

import { badRequest } from '../../src/base/core/errors.js'
import type { Vocabulary } from '../shared/generation/vocabulary.js'
import type { Encoding } from '../shared/text/tokenizer.js'
import { type Conversation, type Message, splitOpening, textOf } from './conversation.js'
import { strip } from './jinja/strings.js'

export interface ChatFormat {
  readonly name: string
  /** A chat template writes the tokenizer's opening token itself, and expects a user to begin. */
  readonly isChatTemplate: boolean
  /** `always` needs no `truncate` or `max_input_tokens`. `never` truncates the text's start, memory and all. */
  readonly dropsMessages: 'always' | 'ifAsked' | 'never'
  /** Among these are the keys and the roles of messages that it knows. */
  readonly words: ReadonlySet<string>
  render(conversation: Conversation): string
  /** For a request and a model that name no stopping words. */
  stopWords(conversation: Conversation): readonly string[]
}

/** transformers' own, so that a template sees the same text. */
const endMark = 'CONTINUE_FINAL_MESSAGE_TAG'

/** To continue the last message, the prompt stops where that message's text does. */
export function promptOf(conversation: Conversation, format: ChatFormat): string {
  const { messages, ending } = conversation
  if (ending !== 'continued') return format.render(conversation)
  const last = messages.at(-1)
  const { content = [] } = last ?? {}
  const text = typeof content === 'string' ? content : content.at(-1)?.text
  if (last === undefined || text === undefined) {
    throw badRequest('continue_final_message needs a last message with a "content".')
  }
  const marked = `${text}${endMark} `
  const open: Message = {
    ...last,
    content:
      typeof content === 'string' ? marked : content.with(-1, { type: 'text', text: marked }),
  }
  const prompt = format.render({ ...conversation, messages: messages.with(-1, open) })
  const at = prompt.lastIndexOf(endMark)
  if (at < 0 || !prompt.includes(strip(text, 'both'))) {
    throw badRequest(
      "continue_final_message cannot be applied: the model's chat template changes the last message's text, or leaves it out.",
    )
  }
  // A template that trimmed the mark's space would have trimmed the text's.
  return prompt[at + endMark.length] === ' '
    ? prompt.slice(0, at)
    : strip(prompt.slice(0, at), 'right')
}

/** An `excess` says that the conversation did not fit in any way that is allowed. */
export async function encodeChat(
  conversation: Conversation,
  format: ChatFormat,
  vocabulary: Vocabulary,
  { limit, mayTruncate }: { readonly limit: number; readonly mayTruncate: boolean },
): Promise<Encoding> {
  const [opening, messages] = splitOpening(conversation.messages)
  const options = {
    maxLength: limit,
    side: 'left',
    addSpecialTokens: !format.isChatTemplate,
  } as const
  const encode = (turns: readonly Message[]): Promise<Encoding> => {
    const text = promptOf({ ...conversation, messages: [...opening, ...turns] }, format)
    return vocabulary.encodeTruncated({ text }, options)
  }
  const whole = await encode(messages)
  if (whole.excess === undefined || !mayTruncate) return whole
  if (format.dropsMessages === 'never') return { ...whole, excess: undefined }

  const starts = [...messages.keys()].filter(
    (at) => !format.isChatTemplate || messages[at]?.role === 'user',
  )
  const byMessage = await firstThatFits(starts.length, (at) => encode(messages.slice(starts[at])))
  const [oldest, ...later] = messages.slice(starts.at(-1))
  if (byMessage !== undefined || oldest === undefined) return byMessage ?? whole
  const text = textOf(oldest)
  const from = (at: number): Message => ({
    ...oldest,
    content: text.slice(at).replace(/^[\udc00-\udfff]/, ''),
  })
  return (await firstThatFits(text.length, (at) => encode([from(at), ...later]))) ?? whole
}

async function firstThatFits(
  count: number,
  attempt: (at: number) => Promise<Encoding>,
): Promise<Encoding | undefined> {
  let found: Encoding | undefined
  for (let [low, high] = [0, count]; low < high; ) {
    const middle = (low + high) >>> 1
    const encoded = await attempt(middle)
    if (encoded.excess !== undefined) low = middle + 1
    else [found, high] = [encoded, middle]
  }
  return found
}
