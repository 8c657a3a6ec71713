import type { HandlerDescription } from '../../src/base/core/handler-description.js'

export default {
  tasks: ['question-answering'],
  // Not the classes for images or documents, nor the ones that rank spans by a beam search.
  architectures:
    '(?<!Vilt|Blip|Lxmert|VisualBert|Tapas|LayoutLM(v\\d)?|XLNet|XLM|Flaubert)ForQuestionAnswering$',
  exportTask: 'question-answering',
  input: 'text',
  textPairs: 'required',
  output: 'json',
  sample: { body: '{"question": "What purrs?", "context": "Cats purr."}' },
} satisfies HandlerDescription
