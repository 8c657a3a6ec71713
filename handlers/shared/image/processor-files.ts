// The preprocessing that a model states in its own files.

import { isRecord } from '../../../src/base/core/collections.js'
import type { HandlerContext, Session } from '../../../src/base/core/handler.js'
import {
  anything,
  count,
  number,
  oneOf,
  oneOrMore,
  positive,
  text,
} from '../../../src/base/core/values.js'
import { type Fields, readFields } from '../../../src/base/formats/fields.js'
import { ignoredKeys, pickJsonFields, readJson } from '../model-files.js'
import type { Size } from './geometry.js'
import { interpolations } from './resample.js'
import type { StatedTransform } from './transform.js'
import { fromTransformers } from './transformers-processor.js'

const timmSchema = {
  input_size: oneOrMore(count),
  interpolation: oneOf(...interpolations),
  crop_pct: positive,
  crop_mode: oneOf('center', 'squash'),
  mean: oneOrMore(number),
  std: oneOrMore(positive),
}

/** They are about the weights and their origin, or a test size that timm uses only when asked. */
const otherTimmKeys = ignoredKeys(`architecture classifier custom_load description file first_conv
  fixed_input_size hf_hub_filename hf_hub_id label_descriptions label_names label_offset license
  min_input_size notes num_classes origin_url paper_ids paper_name pool_size source tag test_crop_pct
  test_input_size test_pool_size url`)

/** The `model_type` of a transformers model. */
export function readModelType({ modelDir }: HandlerContext): string | undefined {
  return pickJsonFields(modelDir, 'config.json', { model_type: text }).model_type
}

export function readProcessorFiles({ modelDir, session }: HandlerContext): StatedTransform {
  const config = pickJsonFields(modelDir, 'config.json', {
    pretrained_cfg: anything,
    architecture: anything,
    input_size: anything,
    model_type: text,
    num_channels: count,
  })
  const layers: (StatedTransform | false)[] = [
    config.num_channels === 1 && { channels: 1 },
    fromUltralytics(session?.metadata ?? {}),
    fromProcessor(modelDir, config.model_type),
    config.pretrained_cfg !== undefined
      ? readTimm('pretrained_cfg in config.json', config.pretrained_cfg)
      : // Before version 0.8, timm wrote these keys at the top.
        config.architecture !== undefined &&
        config.input_size !== undefined &&
        fromTimm('config.json', pickJsonFields(modelDir, 'config.json', timmSchema)),
  ]
  // What a file leaves out must not hide a default.
  return Object.fromEntries(
    layers.flatMap(Object.entries).filter(([, value]) => value !== undefined),
  )
}

/** In the order of transformers. */
function fromProcessor(modelDir: string, modelType: string | undefined): StatedTransform | false {
  const { image_processor } = pickJsonFields(modelDir, 'processor_config.json', {
    image_processor: anything,
  })
  if (image_processor !== undefined)
    return fromTransformers('image_processor in processor_config.json', image_processor, modelType)
  const source = 'preprocessor_config.json'
  const content = readJson(modelDir, source)
  if (!isRecord(content) || !/^TimmWrapper/.test(text.parse(content.image_processor_type) ?? ''))
    return content !== undefined && fromTransformers(source, content, modelType)
  const otherKeys = ignoredKeys('image_processor_type architecture _not_supports_tensor_input')
  const wrapper = { data_config: anything, ...otherKeys }
  return readTimm(`data_config in ${source}`, readFields(source, content, wrapper).data_config)
}

function readTimm(source: string, content: unknown): StatedTransform {
  return fromTimm(source, readFields(source, content, { ...otherTimmKeys, ...timmSchema }))
}

function fromTimm(source: string, file: Fields<typeof timmSchema>): StatedTransform {
  const [channels, height, width, ...more] = file.input_size ?? [3, 224, 224]
  if (!height || !width || more.length > 0)
    throw new Error(`${source}: input_size must be [channels, height, width].`)
  const widen = (side: number) => Math.floor(side / (file.crop_pct ?? 0.875))
  const fit = file.crop_mode === 'squash' ? 'stretch' : 'cover'
  return {
    resize: { height: widen(height), width: widen(width), fit },
    crop: { height, width },
    cropRounding: 'even',
    interpolation: file.interpolation ?? 'bicubic',
    channels: channels === 1 ? 1 : undefined,
    mean: file.mean,
    std: file.std,
  }
}

/** The size that Ultralytics exported a model for. */
export function exportedSize({ imgsz = '' }: Session['metadata'], defaultSide: number): Size {
  const [height = defaultSide, width = height] = imgsz.match(/\d+/g)?.map(Number) ?? []
  return { height, width }
}

/** Its classifiers take the centre of the image with no margin, and no mean or std. */
function fromUltralytics(metadata: Readonly<Record<string, string>>): StatedTransform | false {
  if (metadata.author !== 'Ultralytics' || metadata.task !== 'classify') return false
  const { height, width } = exportedSize(metadata, 224)
  const resize = { height, width, fit: height === width ? 'cover' : 'stretch' } as const
  return { resize, crop: { height, width }, mean: [0], std: [1] }
}
