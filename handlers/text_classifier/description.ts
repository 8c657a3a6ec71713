import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleText } from '../shared/samples.js'

export default {
  tasks: ['text-classification', 'zero-shot-classification'],
  architectures: 'ForSequenceClassification$',
  exportTask: 'text-classification',
  input: 'text',
  textPairs: 'optional',
  splitsLists: true,
  output: 'classes',
  isInTorchServe: true,
  sample: sampleText,
} satisfies HandlerDescription
