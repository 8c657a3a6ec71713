import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleImage } from '../shared/samples.js'

export default {
  tasks: ['image-classification'],
  architectures: 'ForImageClassification',
  exportTask: 'image-classification',
  input: 'image',
  output: 'classes',
  isInTorchServe: true,
  sample: sampleImage,
} satisfies HandlerDescription
