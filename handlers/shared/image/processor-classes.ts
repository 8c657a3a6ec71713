// What each image processor of transformers does where its file is silent.

/** As `preprocessor_config.json` would state it. A key that is not here is not the class's. */
export type ProcessorDefaults = Readonly<Record<string, unknown>>

const [bilinear, bicubic] = [2, 3]
const halves = { image_mean: 0.5, image_std: 0.5 }
const imageNet = { image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225] }
const openAi = {
  image_mean: [0.48145466, 0.4578275, 0.40821073],
  image_std: [0.26862954, 0.26130258, 0.27577711],
}
const squared = (size: number) => ({ size, default_to_square: true, do_center_crop: false })
const cropped = (size: number, crop_size: number) => ({
  size,
  default_to_square: false,
  do_center_crop: true,
  crop_size,
})

const clip = { ...openAi, resample: bicubic, ...cropped(224, 224) }
const mobileNet = { ...halves, resample: bilinear, ...cropped(256, 224) }
const oblong = { default_to_square: false, do_center_crop: false }
const detr = { ...imageNet, resample: bilinear, ...oblong, size: 800, max_size: 1333, do_pad: true }

/** By the class's name, less `ImageProcessor` or `FeatureExtractor`. */
export const processorClasses: Readonly<Record<string, ProcessorDefaults>> = {
  Beit: { ...halves, resample: bicubic, ...squared(224), crop_size: 224 },
  Bit: clip,
  Blip: { ...openAi, resample: bicubic, ...squared(384) },
  ChineseCLIP: clip,
  CLIP: clip,
  ConditionalDetr: detr,
  ConvNext: { ...halves, resample: bicubic, ...oblong, size: 384, crop_pct: 224 / 256 },
  DeformableDetr: detr,
  DeiT: { ...halves, resample: bicubic, ...cropped(256, 224), default_to_square: true },
  Detr: detr,
  DINOv3ViT: { ...imageNet, resample: bilinear, ...squared(224) },
  DPT: { ...halves, resample: bicubic, ...squared(384) },
  EfficientNet: {
    ...halves,
    resample: bicubic,
    ...squared(346),
    crop_size: 289,
    rescale_offset: false,
    include_top: true,
  },
  Levit: { ...imageNet, resample: bicubic, ...cropped(224, 224) },
  MobileNetV1: mobileNet,
  MobileNetV2: mobileNet,
  MobileViT: {
    resample: bicubic,
    ...cropped(224, 256),
    do_normalize: false,
    do_flip_channel_order: true,
  },
  PoolFormer: { ...imageNet, resample: bicubic, ...cropped(224, 224), crop_pct: 0.9 },
  Pvt: { ...imageNet, resample: bicubic, ...squared(224) },
  RTDetr: {
    ...imageNet,
    resample: bilinear,
    ...oblong,
    size: [640, 640],
    do_normalize: false,
    do_pad: false,
  },
  Segformer: { ...imageNet, resample: bilinear, ...squared(512) },
  Siglip: { ...halves, resample: bicubic, ...oblong, size: [224, 224] },
  ViT: { ...halves, resample: bilinear, ...squared(224) },
}

/** Where a model's processor is not named as its type is. */
const modelTypes: Readonly<Record<string, readonly string[]>> = {
  Beit: ['data2vec-vision'],
  Bit: ['dinov2', 'focalnet', 'hiera'],
  CLIP: ['metaclip_2'],
  ConvNext: ['convnextv2', 'cvt', 'regnet', 'resnet'],
  MobileViT: ['mobilevitv2'],
  Pvt: ['pvt_v2'],
  Segformer: ['upernet'],
  ViT: ['dinat', 'ijepa', 'swiftformer', 'swin', 'swinv2', 'vit_msn'],
}

/** For a file that names no class, by the `model_type` of `config.json`. */
export function processorClassOf(modelType: string): string | undefined {
  return Object.keys(processorClasses).find(
    (name) =>
      name.toLowerCase() === modelType.replaceAll('_', '') || modelTypes[name]?.includes(modelType),
  )
}
