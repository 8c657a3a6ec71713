// Decides, once at load, how an image becomes the model's input.
import type { HandlerContext } from '../../../src/base/core/handler.js'
import {
  count,
  flag,
  number,
  oneOf,
  oneOrMore,
  positive,
  valueType,
} from '../../../src/base/core/values.js'
import type { Fields } from '../../../src/base/formats/fields.js'
import { type Geometry, outputSize, type Resize, type Size, square } from './geometry.js'
import type { ImageInput } from './model-input.js'
import { readModelType, readProcessorFiles } from './processor-files.js'
import {
  type Interpolation,
  interpolations,
  type ResizeBackend,
  resizeBackends,
} from './resample.js'

const size = valueType<Size | false>('a whole number, [height, width] or false', (value) => {
  if (flag.parse(value) === false) return false
  const [height, width = height, ...more] = oneOrMore(count).parse(value) ?? []
  return height && width && more.length === 0 ? { height, width } : undefined
})

const resize = valueType<Resize | false>(
  'the length of the short side, [height, width] or false',
  (value) => {
    const sides = size.parse(value)
    const fit = Array.isArray(value) && value.length === 2 ? 'stretch' : 'cover'
    return sides && { ...sides, fit }
  },
)

export const transformSchema = {
  resize,
  crop: size,
  interpolation: oneOf(...interpolations),
  resizeBackend: oneOf(...resizeBackends),
  channelOrder: oneOf('RGB', 'BGR'),
  scale: positive,
  mean: oneOrMore(number),
  std: oneOrMore(positive),
}

/** A pixel becomes `(pixel * scale - mean) / std`. `mean` and `std` are in the model's channel order. */
export interface Transform extends Geometry {
  readonly interpolation: Interpolation
  /** Default: `pillow`. A letterbox is always resized as by OpenCV. */
  readonly resizeBackend?: ResizeBackend | undefined
  readonly channels: 1 | 3
  readonly channelOrder: 'RGB' | 'BGR'
  readonly scale: number
  readonly mean: readonly number[]
  readonly std: readonly number[]
}

/** The part of a transform that a model's files state. */
export interface StatedTransform extends Partial<Transform> {
  /** Taken from a pixel before the mean is. */
  readonly meanOffset?: number
  /** Divides a pixel after `std` has. */
  readonly secondStd?: readonly number[]
}

const imageNet = {
  1: { scale: 1 / 255, mean: [0.449], std: [0.226] },
  3: { scale: 1 / 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] },
}

/** TorchServe's transform for classifiers, overridden by `defaults`, the model's own files, and `settings`. */
export function planTransform(
  context: HandlerContext,
  input: ImageInput,
  settings: Fields<typeof transformSchema>,
  defaults: Partial<Transform> = {},
): Transform {
  const files = readProcessorFiles(context)
  const channels = input.channels ?? files.channels ?? 3
  // A model that takes integers normalises them itself.
  const rawPixels = { scale: 1, mean: [input.type === 'int8' ? 128 : 0], std: [1] }
  const isFloat = input.type.startsWith('float')
  const chosen = {
    ...imageNet[channels],
    ...defaults,
    ...files,
    ...(isFloat ? {} : rawPixels),
    ...settings,
  }

  const perChannel = (key: 'mean' | 'std', values = chosen[key]): readonly number[] => {
    if (values.length === channels) return values
    if (values.length === 1) return Array.from({ length: channels }, () => values[0] as number)
    throw new Error(
      `The ${key} has ${values.length} values, but the model's input has ${channels} channel(s). Give one value, or one per channel, as the handler setting "${key}".`,
    )
  }
  const offset = (isFloat && !settings.mean && files.meanOffset) || 0
  const secondStd = perChannel('std', (isFloat && !settings.std && files.secondStd) || [1])
  const crop = chosen.crop ?? input.size ?? defaultCrop(chosen.resize)
  const transform: Transform = {
    resize: chosen.resize ?? defaultResize(crop, input.size),
    crop,
    cropRounding: chosen.cropRounding ?? 'even',
    interpolation: chosen.interpolation ?? 'bilinear',
    resizeBackend: chosen.resizeBackend,
    channels,
    channelOrder: chosen.channelOrder ?? 'RGB',
    scale: chosen.scale,
    mean: perChannel('mean').map((mean) => mean + offset),
    std: perChannel('std').map((std, channel) => std * (secondStd[channel] as number)),
  }
  checkSizes(transform, input.size)
  return transform
}

/** Why the preprocessing is unknown, if a transformers model has lost its image processor's file. */
export function explainMissingProcessor(
  context: HandlerContext,
  settings: Fields<typeof transformSchema>,
): string | undefined {
  const modelType = readModelType(context)
  const { resize, mean, interpolation } = { ...readProcessorFiles(context), ...settings }
  if (modelType === undefined || (resize ?? mean ?? interpolation) !== undefined) return undefined
  return `config.json is that of a ${modelType} model, but no preprocessor_config.json says how to prepare its images. Copy that file from the original model, or set "resize", "mean" and "std" in the handler section of model-config.yaml.`
}

function defaultCrop(resize: Resize | false | undefined): Size | false {
  if (resize === undefined) return square(224)
  return resize && resize.fit === 'cover' && square(Math.min(224, resize.height))
}

/** Leaves the same margin around the crop as TorchServe's 256 around 224. */
function defaultResize(crop: Size | false, modelSize: Size | undefined): Resize {
  if (!crop) return { ...(modelSize ?? square(224)), fit: 'stretch' }
  const widen = (side: number) => Math.round((side * 256) / 224)
  return { height: widen(crop.height), width: widen(crop.width), fit: 'cover' }
}

function checkSizes(geometry: Geometry, modelSize: Size | undefined): void {
  const { resize, crop } = geometry
  const show = ({ height, width }: Size) => `[${height}, ${width}]`
  const advice = 'Set "resize" and "crop" in the handler section of model-config.yaml.'
  if (resize && crop && (crop.height > resize.height || crop.width > resize.width)) {
    throw new Error(`The crop ${show(crop)} is larger than the resize ${show(resize)}. ${advice}`)
  }
  const made = outputSize(geometry)
  if (modelSize && (made ? show(made) !== show(modelSize) : resize)) {
    throw new Error(
      `The model takes images of ${show(modelSize)}, but the preprocessing gives ${made ? show(made) : 'sizes that vary'}. ${advice}`,
    )
  }
}
