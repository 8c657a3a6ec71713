import { badRequest } from '../../src/base/core/errors.js'
import type { HandlerContext } from '../../src/base/core/handler.js'
import type { TensorInputs } from '../../src/base/core/tensor.js'
import type { Axis, Pixels, Size } from '../shared/image/geometry.js'
import { type Interpolation, interpolations, resample } from '../shared/image/resample.js'
import { settingsIn } from './settings.js'

export type { Pixels }

export interface Box extends Size {
  readonly left: number
  readonly top: number
}

const defaultMaxPixels = 64_000_000

export interface DecodeImageOptions {
  /** A larger image is rejected before it is decoded. Default: 64 million. */
  readonly maxPixels?: number
  /** Turns the image upright, as its EXIF tag says. Default: true. */
  readonly autoOrient?: boolean
}

/** Decodes JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF to the RGB or grey pixels that Pillow gives. */
export async function decodeImage(
  bytes: Uint8Array,
  { maxPixels = defaultMaxPixels, autoOrient = true }: DecodeImageOptions = {},
): Promise<Pixels> {
  const decoder = await import('../shared/image/decode.js')
  const file =
    bytes instanceof Uint8Array && Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)
  if (!file || !decoder.isImage(file))
    throw badRequest(`Expected the bytes of a ${decoder.imageFormats} image.`)
  return decoder.decodeImage(file, { maxPixels, autoOrient, shrinkTo: undefined })
}

/** Resizes to the same values as Pillow. The default `interpolation` is `bilinear`. */
export function resizeImage(
  image: Pixels,
  { width, height, interpolation = 'bilinear' }: Size & { readonly interpolation?: Interpolation },
): Pixels {
  if (!interpolations.includes(interpolation))
    throw new Error(`resizeImage() needs one of the interpolations ${interpolations.join(', ')}.`)
  if (!isCount(width) || !isCount(height) || width * height > defaultMaxPixels) {
    throw new Error(
      `resizeImage() needs a whole width and height above 0, of at most ${defaultMaxPixels} pixels, not ${width} x ${height}.`,
    )
  }
  const axis = (source: number, length: number): Axis => ({
    source,
    scaled: length,
    offset: 0,
    length,
  })
  return copyOf(image, axis(image.width, width), axis(image.height, height), interpolation)
}

export function cropImage(image: Pixels, { left, top, width, height }: Box): Pixels {
  const axis = (source: number, offset: number, length: number): Axis => {
    if (isCount(offset + 1) && isCount(length) && offset + length <= source)
      return { source, scaled: source, offset, length }
    throw new Error(
      `cropImage() needs a box of whole pixels inside the ${image.width} x ${image.height} image, not ${width} x ${height} at ${left}, ${top}.`,
    )
  }
  return copyOf(image, axis(image.width, left, width), axis(image.height, top, height), 'nearest')
}

function isCount(value: number): boolean {
  return Number.isInteger(value) && value > 0
}

/** Never the image itself, since a handler may draw on the result. */
function copyOf(image: Pixels, across: Axis, down: Axis, interpolation: Interpolation): Pixels {
  const result = resample(image, across, down, interpolation)
  return result === image ? { ...image, data: new Uint8Array(image.data) } : result
}

export interface ImageProcessor {
  /** The model's input: resized, cropped and normalised as `image_classifier` does it. */
  toTensors(image: Pixels): TensorInputs
  /** For `declare` and `loadClassifier`. */
  readonly samples: readonly TensorInputs[]
}

/** Reads the preprocessing from the model's signature, its files and its `model-config.yaml`. */
export async function loadImageProcessor(context: HandlerContext): Promise<ImageProcessor> {
  const [{ imageReader, imageSchema }, { imageInputOf }, { planTransform }, { requireSession }] =
    await Promise.all([
      import('../shared/image/reader.js'),
      import('../shared/image/model-input.js'),
      import('../shared/image/transform.js'),
      import('../shared/loading.js'),
    ])
  const { maxPixels, autoOrient, ...schema } = imageSchema
  const settings = await settingsIn(context, schema)
  const input = imageInputOf(requireSession(context), settings.layout, {
    handler: 'loadImageProcessor()',
    advice: 'Make its tensors from the pixels yourself.',
    threeAxisLayout: 'NHW',
  })
  const { prepare, samples } = imageReader(input, planTransform(context, input, settings), settings)
  return { toTensors: (image) => prepare(image).tensors, samples }
}
