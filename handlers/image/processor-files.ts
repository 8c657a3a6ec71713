// The preprocessing that a transformers or timm model states in its own files.
import type { HandlerContext } from '../../src/core/handler.js'
import type { Logger } from '../../src/core/logger.js'
import { isRecord } from '../../src/core/records.js'
import {
  anything,
  count,
  type Fields,
  flag,
  kind,
  number,
  oneOf,
  oneOrMore,
  parsed,
  pickFields,
  positive,
  text,
} from '../../src/formats/fields.js'
import { pickJsonFields, readJson } from '../shared/model-files.js'
import { type Resize, square } from './geometry.js'
import { type Interpolation, interpolations } from './kernels.js'
import type { Size } from './pixels.js'
import type { Transform } from './transform.js'

type Stated = Partial<Transform>

export function readProcessorFiles({ modelDir, logger }: HandlerContext): Stated {
  const config = pickJsonFields(modelDir, 'config.json', {
    pretrained_cfg: anything,
    num_channels: count,
  })
  const processor = readJson(modelDir, 'preprocessor_config.json')
  const layers: Stated[] = [
    config.num_channels === 1 ? { channels: 1 } : {},
    processor === undefined ? {} : fromTransformers(processor, logger),
    config.pretrained_cfg === undefined ? {} : fromTimm(config.pretrained_cfg, logger),
  ]
  // What a file leaves out must not hide a default.
  return Object.fromEntries(
    layers.flatMap(Object.entries).filter(([, value]) => value !== undefined),
  )
}

/** A bare number has no `fit`: what it means depends on the processor's class. */
const processorSize = kind<Size & Partial<Resize>>(
  'a whole number, {"height", "width"} or {"shortest_edge"}',
  (value) => {
    const sides = isRecord(value) ? [value.height, value.width] : value
    const [height, width] = parsed(oneOrMore(count), sides) ?? []
    if (height) return width ? { height, width, fit: 'stretch' } : square(height)
    const shortSide = isRecord(value) ? parsed(count, value.shortest_edge) : undefined
    return shortSide ? { ...square(shortSide), fit: 'cover' } : undefined
  },
)

const pillowFilter = kind<Interpolation>(
  "one of Pillow's filter codes, 0 to 5",
  (value) => interpolations[parsed(number, value) ?? -1],
)

const processorSchema = {
  image_processor_type: text,
  feature_extractor_type: text,
  do_resize: flag,
  size: processorSize,
  resample: pillowFilter,
  crop_pct: positive,
  do_center_crop: flag,
  crop_size: processorSize,
  do_rescale: flag,
  rescale_factor: positive,
  do_normalize: flag,
  image_mean: oneOrMore(number),
  image_std: oneOrMore(positive),
  do_flip_channel_order: flag,
  do_pad: flag,
  include_top: flag,
  rescale_offset: flag,
}

function fromTransformers(content: unknown, logger: Logger): Stated {
  const source = 'preprocessor_config.json'
  const file = pickFields(source, content, processorSchema)
  for (const key of ['do_pad', 'include_top', 'rescale_offset'] as const) {
    if (file[key]) warnOfUnapplied(logger, `${key} in ${source}`)
  }
  // MobileViT's processor, the one that flips channels, never normalises.
  const normalises = file.do_normalize ?? file.do_flip_channel_order === undefined
  return {
    ...processorGeometry(file),
    cropRounding: 'down',
    interpolation: file.resample,
    channelOrder: file.do_flip_channel_order ? 'BGR' : undefined,
    scale: file.do_rescale === false ? 1 : file.rescale_factor,
    mean: normalises ? file.image_mean : [0],
    std: normalises ? file.image_std : [1],
  }
}

function processorGeometry(file: Fields<typeof processorSchema>): Stated {
  const { size, crop_size } = file
  const family = file.image_processor_type ?? file.feature_extractor_type ?? ''
  const cropSize = crop_size && { height: crop_size.height, width: crop_size.width }
  const crop = file.do_center_crop === false ? false : cropSize
  if (file.do_resize === false) return { resize: false, crop }
  if (!size) return { crop }

  const covering = (side: number): Resize => ({ ...square(Math.floor(side)), fit: 'cover' })
  const isConvNext = family.startsWith('ConvNext')
  if (isConvNext && size.height >= 384) return { resize: { ...size, fit: 'stretch' }, crop: false }
  const keptShare =
    file.crop_pct ?? (isConvNext || family.startsWith('Levit') ? 224 / 256 : undefined)
  if (keptShare)
    return { resize: covering(size.height / keptShare), crop: crop || square(size.height) }

  const fit = size.fit ?? (/^(?:Bit|CLIP|MobileNet|MobileViT)/.test(family) ? 'cover' : 'stretch')
  return { resize: { ...size, fit }, crop: crop ?? false }
}

function fromTimm(content: unknown, logger: Logger): Stated {
  const source = 'pretrained_cfg in config.json'
  const file = pickFields(source, content, {
    input_size: oneOrMore(count),
    interpolation: oneOf(...interpolations),
    crop_pct: positive,
    crop_mode: oneOf('center', 'squash', 'border'),
    mean: oneOrMore(number),
    std: oneOrMore(positive),
  })
  if (file.crop_mode === 'border') warnOfUnapplied(logger, `crop_mode "border" of ${source}`)
  const [channels, height = 224, width = 224] = file.input_size ?? []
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

function warnOfUnapplied(logger: Logger, what: string): void {
  logger.warn(
    `${what} is not applied, so answers may differ from Python's. State the preprocessing in the handler section of model-config.yaml.`,
  )
}
