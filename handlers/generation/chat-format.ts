// How a conversation becomes a prompt, and what gives way when it is too long.
import type { Conversation, Message } from './conversation.js'
import type { Encoded, Vocabulary } from './vocabulary.js'

export interface ChatFormat {
  readonly name: string
  /** A chat template writes the tokenizer's opening token itself, and expects a user to begin. */
  readonly isChatTemplate: boolean
  /** `always` needs no `max_input_tokens`. `never` cuts the text's start, memory and all. */
  readonly dropsMessages: 'always' | 'ifAsked' | 'never'
  render(conversation: Conversation): string
  /** For a request and a model that name no stopping words. */
  stopWords(conversation: Conversation): readonly string[]
}

/** `wasCut` says that the conversation did not fit in any way that is allowed. */
export async function encodeChat(
  conversation: Conversation,
  format: ChatFormat,
  vocabulary: Vocabulary,
  { limit, mayCut }: { readonly limit: number; readonly mayCut: boolean },
): Promise<Encoded> {
  const encode = (messages: readonly Message[]): Promise<Encoded> =>
    vocabulary.encode(format.render({ ...conversation, messages }), {
      limit,
      side: 'left',
      isFramed: !format.isChatTemplate,
    })
  const { messages } = conversation
  const whole = await encode(messages)
  if (!whole.wasCut || !mayCut) return whole
  if (format.dropsMessages === 'never') return { ids: whole.ids, wasCut: false }

  const starts = [...messages.keys()].filter(
    (at) => !format.isChatTemplate || messages[at]?.role === 'user',
  )
  const byMessage = await firstThatFits(starts.length, (at) => encode(messages.slice(starts[at])))
  const [oldest, ...later] = messages.slice(starts.at(-1))
  if (byMessage !== undefined || oldest === undefined) return byMessage ?? whole
  const from = (at: number): Message => ({
    ...oldest,
    content: oldest.content.slice(at).replace(/^[\udc00-\udfff]/, ''),
  })
  return (await firstThatFits(oldest.content.length, (at) => encode([from(at), ...later]))) ?? whole
}

async function firstThatFits(
  count: number,
  attempt: (at: number) => Promise<Encoded>,
): Promise<Encoded | undefined> {
  let found: Encoded | undefined
  for (let [low, high] = [0, count]; low < high; ) {
    const middle = (low + high) >>> 1
    const encoded = await attempt(middle)
    if (encoded.wasCut) low = middle + 1
    else [found, high] = [encoded, middle]
  }
  return found
}
