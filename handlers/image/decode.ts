import sharp from 'sharp'
import { badRequest, messageOf } from '../shared/errors.js'
import { cmykToRgb, type Pixels, type Size } from './pixels.js'

// The server budgets the CPU, and no image is seen twice.
sharp.concurrency(1)
sharp.cache(false)

export const imageFormats = 'JPEG, PNG, WebP, GIF, TIFF or AVIF'

/** JPEG's own limit. Without one, a thin strip costs far more than its pixel count suggests. */
const maxSide = 65_535

const signatures =
  /^(?:ffd8ff|89504e470d0a1a0a|52494646.{8}57454250|47494638|4949(?:2a|2b)00|4d4d00(?:2a|2b)|.{8}66747970)/

/** Only these formats reach libvips, which would also render SVG documents. */
export function isImage(bytes: Buffer): boolean {
  return signatures.test(bytes.toString('hex', 0, 12))
}

export interface DecodeOptions {
  readonly maxPixels: number
  /** Turns the image upright, as its EXIF tag says. */
  readonly autoOrient: boolean
  /** Trades exactness for speed: libvips shrinks a larger image until it just covers this. */
  readonly shrinkTo: Size | undefined
}

/**
 * Gives the pixels that Pillow would, since models are trained on those: at full size, with
 * no colour profile applied, and with alpha dropped rather than blended.
 */
export async function decodeImage(bytes: Buffer, options: DecodeOptions): Promise<Pixels> {
  const { maxPixels, autoOrient, shrinkTo } = options
  const image = sharp(bytes, {
    autoOrient,
    ignoreIcc: true,
    failOn: 'error',
    limitInputPixels: false,
  })
  const { width, height, space } = await image.metadata().catch(refuse)
  if (width * height > maxPixels) {
    throw badRequest(
      `The image is ${width} x ${height}, and the limit is ${maxPixels} pixels. Shrink it, or raise the handler setting "maxPixels".`,
    )
  }
  if (Math.max(width, height) > maxSide) {
    throw badRequest(
      `The image is ${width} x ${height}, and the limit is ${maxSide} a side. Shrink or crop it.`,
    )
  }
  if (shrinkTo) image.resize({ ...shrinkTo, fit: 'outside', withoutEnlargement: true })
  if (space === 'cmyk') image.pipelineColourspace('cmyk').toColourspace('cmyk')
  else image.removeAlpha().toColourspace(space === 'b-w' || space === 'grey16' ? 'b-w' : 'srgb')

  const { data, info } = await image.raw().toBuffer({ resolveWithObject: true }).catch(refuse)
  return {
    width: info.width,
    height: info.height,
    channels: info.channels === 1 ? 1 : 3,
    data: space === 'cmyk' ? cmykToRgb(data, info.channels) : data,
  }
}

function refuse(error: unknown): never {
  throw badRequest(`The image is damaged or cut short: ${messageOf(error).split('\n')[0]}`)
}
