// The preprocessing that the config of a transformers image processor states, with the defaults of
// its class where the file is silent.

import { isRecord } from '../../../src/base/core/collections.js'
import {
  count,
  flag,
  ignored,
  number,
  oneOrMore,
  positive,
  text,
  valueType,
} from '../../../src/base/core/values.js'
import { type Fields, only, pickFields, readFields } from '../../../src/base/formats/fields.js'
import { ignoredKeys } from '../model-files.js'
import { type Resize, type Size, square } from './geometry.js'
import { type Interpolation, interpolations } from './resample.js'
import type { StatedTransform } from './transform.js'

// What each image processor of transformers does where its file is silent.

/** As `preprocessor_config.json` would state it. A key that is not here is not the class's. */
type ProcessorDefaults = Readonly<Record<string, unknown>>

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
const processorClasses: Readonly<Record<string, ProcessorDefaults>> = {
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
  Yolos: detr,
}

/** Where a model's processor is not named as its type is. */
const modelTypes: Readonly<Record<string, readonly string[]>> = {
  Beit: ['data2vec-vision'],
  Bit: ['dinov2', 'dinov2_with_registers', 'focalnet', 'hiera'],
  CLIP: ['metaclip_2'],
  ConvNext: ['convnextv2', 'cvt', 'regnet', 'resnet'],
  Detr: ['table-transformer'],
  MobileViT: ['mobilevitv2'],
  Pvt: ['pvt_v2'],
  RTDetr: ['d_fine', 'rt_detr_v2'],
  Segformer: ['upernet'],
  ViT: ['dinat', 'ijepa', 'swiftformer', 'swin', 'swinv2', 'vit_msn'],
}

/** For a file that names no class, by the `model_type` of `config.json`. */
function processorClassOf(modelType: string): string | undefined {
  return Object.keys(processorClasses).find(
    (name) =>
      name.toLowerCase() === modelType.replaceAll('_', '') || modelTypes[name]?.includes(modelType),
  )
}

/** A bare number has no `fit`: what it means depends on `default_to_square`. */
const processorSize = valueType<Size & Partial<Resize>>(
  'a whole number, {"height", "width"}, or {"shortest_edge"} with or without "longest_edge"',
  (value) => {
    const sizeOf = (sides: unknown) => {
      const [height, width, ...more] = oneOrMore(count).parse(sides) ?? []
      if (!height || more.length > 0) return undefined
      return width ? { height, width, fit: 'stretch' as const } : square(height)
    }
    if (!isRecord(value)) return sizeOf(value)
    const keys = Object.keys(value)
      .filter((key) => value[key] !== null)
      .sort()
      .join()
    if (keys === 'height,width') return sizeOf([value.height, value.width])
    const shortest = count.parse(value.shortest_edge)
    const longest = count.parse(value.longest_edge)
    if (!shortest || keys !== (longest ? 'longest_edge,shortest_edge' : 'shortest_edge'))
      return undefined
    return { ...square(shortest), fit: 'cover', ...(longest && { longest }) }
  },
)

const pillowFilter = valueType<Interpolation>(
  "one of Pillow's filter codes, 0 to 5",
  (value) => interpolations[number.parse(value) ?? -1],
)

const classKeys = { image_processor_type: text, feature_extractor_type: text }

/** Keys that only some classes have. */
const specialKeys = {
  crop_pct: positive,
  max_size: count,
  rescale_offset: flag,
  include_top: flag,
  do_flip_channel_order: flag,
}

const schema = {
  ...classKeys,
  ...specialKeys,
  do_resize: flag,
  size: processorSize,
  default_to_square: flag,
  resample: pillowFilter,
  do_center_crop: flag,
  crop_size: processorSize,
  do_rescale: flag,
  rescale_factor: positive,
  do_normalize: flag,
  image_mean: oneOrMore(number),
  image_std: oneOrMore(positive),
  do_pad: only(false),
  pad_size: only(),
  size_divisor: only(),
  keep_aspect_ratio: only(false),
  ensure_multiple_of: only(1),
  use_square_size: only(false),
  do_flip_channels: only(),
  // These are about training labels, Python's objects or the file itself.
  ...ignoredKeys(`_commit_hash _from_auto _name_or_path _processor_class _valid_processor_keys auto_map
    data_format device disable_grouping do_convert_annotations do_convert_rgb do_reduce_labels format
    ignore_index image_seq_length input_data_format model_input_names num_labels pad_and_return_pixel_mask
    processor_class reduce_labels return_segmentation_masks return_tensors transformers_version`),
}

type Processor = Fields<typeof schema>

/** `modelType` is that of `config.json`. */
export function fromTransformers(
  source: string,
  content: unknown,
  modelType = '',
): StatedTransform {
  const { image_processor_type, feature_extractor_type } = pickFields(source, content, classKeys)
  const named = image_processor_type ?? feature_extractor_type
  const name =
    named?.replace(/(ImageProcessor|FeatureExtractor)\w*$/, '') ?? processorClassOf(modelType)
  const file =
    name === undefined ? readFields(source, content, schema) : readAs(name, source, content)

  // A file that flips channels and names no class is likely MobileViT's.
  const normalises =
    file.do_normalize ?? (file.image_mean !== undefined || file.do_flip_channel_order === undefined)
  const rescales = file.do_rescale !== false
  return {
    ...geometryOf(file, name, source),
    cropRounding: 'down',
    interpolation: file.resample,
    // The default of transformers 5.
    resizeBackend: 'torchvision',
    channelOrder: file.do_flip_channel_order ? 'BGR' : undefined,
    scale: rescales ? file.rescale_factor : 1,
    mean: normalises ? file.image_mean : [0],
    std: normalises ? file.image_std : [1],
    meanOffset: rescales && file.rescale_offset ? 1 : undefined,
    secondStd: file.include_top
      ? (file.image_std ?? missing(source, 'include_top', 'image_std'))
      : undefined,
  }
}

function readAs(name: string, source: string, content: unknown): Processor {
  if (!Object.hasOwn(processorClasses, name)) {
    throw new Error(
      `${source} is for the image processor ${name}, which is not supported. Use a handler of your own, or remove the file and state the preprocessing in the handler section of model-config.yaml. These are supported: ${Object.keys(processorClasses).join(', ')}.`,
    )
  }
  const defaults = processorClasses[name] ?? {}
  const foreign = Object.keys(specialKeys).filter((key) => !(key in defaults))
  const file: Processor = readFields(`${source}, for ${name}`, content, {
    ...schema,
    ...Object.fromEntries(foreign.map((key) => [key, only(false)])),
    // With no pad_size, it pads to the largest image of a batch, which leaves one image as it is.
    ...('do_pad' in defaults && { do_pad: ignored }),
    ...(name === 'MobileViT' && { do_flip_channels: only(true) }),
  })
  const { do_pad, ...classDefaults } = defaults
  // MobileViT's never normalises, whatever its file says.
  return {
    ...readFields(name, classDefaults, schema),
    ...file,
    ...(name === 'MobileViT' && { do_normalize: false }),
  }
}

function geometryOf(file: Processor, name: string | undefined, source: string): StatedTransform {
  const { size, crop_size, crop_pct, max_size } = file
  if (file.do_center_crop && !crop_size && !crop_pct && size)
    missing(source, 'do_center_crop', 'crop_size')
  const cropSize = crop_size && { height: crop_size.height, width: crop_size.width }
  const crop = file.do_center_crop === false ? false : cropSize
  if (file.do_resize === false) return { resize: false, crop }
  if (!size)
    return crop_pct || max_size
      ? missing(source, crop_pct ? 'crop_pct' : 'max_size', 'size')
      : { crop }

  const fit = size.fit ?? ((file.default_to_square ?? !max_size) ? 'stretch' : 'cover')
  const covering = (side: number): Resize => ({ ...square(Math.floor(side)), fit: 'cover' })
  const { height, width } = size
  if (name === 'Levit' && fit === 'cover') return { resize: covering((256 / 224) * height), crop }
  if (name === 'ConvNext' && height >= 384)
    return { resize: { ...square(height), fit: 'stretch' }, crop: crop ?? false }
  // It crops to `size` first, and two odd margins would round otherwise than one.
  const margins = crop ? [height - crop.height, width - crop.width] : []
  if (name === 'ConvNext' && margins.some((margin) => margin < 0 || margin % 2 === 1))
    throw new Error(`${source}: crop_size must be size, or less by an even number.`)
  if (crop_pct) {
    const stretched = { height: Math.floor(height / crop_pct), width: Math.floor(width / crop_pct) }
    return {
      resize: height === width ? covering(height / crop_pct) : { ...stretched, fit: 'stretch' },
      crop: name === 'PoolFormer' ? crop : crop || { height, width },
    }
  }
  const longest = size.fit === undefined && fit === 'cover' && max_size
  const patches = name === 'Yolos' && fit === 'cover' && { multiple: 16 }
  return { resize: { ...size, fit, ...(longest && { longest }), ...patches }, crop: crop ?? false }
}

function missing(source: string, key: string, needed: string): never {
  throw new Error(`${source} has ${key}, but no ${needed}. Add it.`)
}
