import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleImage } from '../shared/samples.js'

export default {
  tasks: ['object-detection'],
  architectures: 'ForObjectDetection',
  exportTask: 'object-detection',
  input: 'image',
  queryParameters: ['threshold'],
  output: 'json',
  isInTorchServe: true,
  sample: sampleImage,
} satisfies HandlerDescription
