import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleText } from '../shared/samples.js'

export default {
  tasks: ['token-classification'],
  architectures: 'ForTokenClassification$',
  exportTask: 'token-classification',
  input: 'text',
  splitsLists: true,
  output: 'json',
  sample: sampleText,
} satisfies HandlerDescription
