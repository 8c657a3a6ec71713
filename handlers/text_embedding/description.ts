import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleText } from '../shared/samples.js'

export default {
  tasks: ['feature-extraction', 'sentence-similarity'],
  exportTask: 'feature-extraction',
  input: 'text',
  splitsLists: true,
  output: 'embedding',
  openAiRoute: 'embeddings',
  sample: sampleText,
} satisfies HandlerDescription
