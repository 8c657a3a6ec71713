/** Where the JSON of a chat differs from that of a plain completion. */
export interface CompletionForm {
  readonly idPrefix: string
  readonly wholeObject: string
  readonly chunkObject: string
  /** What a choice's stream starts with, if anything. */
  readonly opening: object | undefined
  readonly closing: object
  whole(text: string): object
  piece(text: string): object
}

export const textForm: CompletionForm = {
  idPrefix: 'cmpl',
  wholeObject: 'text_completion',
  chunkObject: 'text_completion',
  opening: undefined,
  closing: { text: '' },
  whole: (text) => ({ text }),
  piece: (text) => ({ text }),
}

export const chatForm: CompletionForm = {
  idPrefix: 'chatcmpl',
  wholeObject: 'chat.completion',
  chunkObject: 'chat.completion.chunk',
  opening: { delta: { role: 'assistant', content: '' } },
  closing: { delta: {} },
  whole: (content) => ({ message: { role: 'assistant', content, refusal: null } }),
  piece: (content) => ({ delta: { content } }),
}
