import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleImage } from '../shared/samples.js'

export default {
  // It reads the outputs of torchvision's segmenters, not those of the hub's.
  tasks: [],
  input: 'image',
  output: 'json',
  isInTorchServe: true,
  sample: sampleImage,
} satisfies HandlerDescription
