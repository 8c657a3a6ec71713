import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleText } from '../shared/samples.js'

export default {
  tasks: ['translation'],
  input: 'text',
  output: 'generated-text',
  sample: sampleText,
} satisfies HandlerDescription
