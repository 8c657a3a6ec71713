import type { HandlerDescription } from '../../src/base/core/handler-description.js'

export default {
  tasks: ['text-ranking'],
  exportTask: 'text-classification',
  input: 'text',
  textPairs: 'required',
  output: 'score',
  openAiRoute: 'rerank',
  sample: { body: '{"query": "What purrs?", "documents": ["Cats purr.", "Dogs bark."]}' },
} satisfies HandlerDescription
