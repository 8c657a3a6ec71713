import type { HandlerDescription } from '../../src/base/core/handler-description.js'

export default {
  tasks: [],
  input: 'tensors',
  output: 'tensors',
} satisfies HandlerDescription
