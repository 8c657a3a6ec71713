import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleImage } from '../shared/samples.js'

const families = `Beit Bit CLIPVision ConvNext ConvNextV2 Data2VecVision DeiT Dinov2 Dinov2WithRegisters
  DINOv3ViT EfficientNet Levit MobileNetV1 MobileNetV2 MobileViT MobileViTV2 RegNet ResNet SiglipVision
  Swin Swinv2 ViT`

export default {
  tasks: ['image-feature-extraction'],
  architectures: `^(${families.replace(/\s+/g, '|')})Model(WithProjection)?$`,
  exportTask: 'feature-extraction',
  input: 'image',
  queryParameters: ['normalize', 'pool'],
  output: 'embedding',
  sample: sampleImage,
} satisfies HandlerDescription
