import type { HandlerDescription } from '../../src/base/core/handler-description.js'

export default {
  tasks: ['text-generation', 'text2text-generation', 'summarization'],
  architectures: '(ForCausalLM|LMHeadModel|T5ForConditionalGeneration)$',
  input: 'text',
  output: 'generated-text',
  openAiRoute: 'completions',
  sample: { body: '{"prompt": "Once upon a time", "max_output_tokens": 32}' },
} satisfies HandlerDescription
