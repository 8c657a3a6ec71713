import type { Metadata } from 'sharp'
import sharp from 'sharp'
import { badRequest, messageOf } from '../../../src/base/core/errors.js'
import { bmpSize, decodeBmp } from './bmp.js'
import { formatOf, holdsPlainYCbCr, imageFormats, readFormats, readTiffTags } from './formats.js'
import { cmykToRgb, type Pixels, type Size } from './geometry.js'
import { gifToRgb } from './gif.js'

// The server budgets the CPU, and no image is seen twice.
sharp.concurrency(1)
sharp.cache(false)

/** JPEG's own limit. Without one, a thin strip costs far more than its pixel count suggests. */
const maxSide = 65_535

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
  const format = formatOf(bytes)
  if (format === undefined || !readFormats.includes(format)) throw notRead(`${format}`)
  if (format === 'BMP') {
    requireSize(await unlessDamaged(() => bmpSize(bytes)), maxPixels)
    return unlessDamaged(() => decodeBmp(bytes))
  }

  const image = sharp(bytes, {
    autoOrient,
    ignoreIcc: true,
    failOn: 'error',
    limitInputPixels: false,
  })
  const metadata = await unlessDamaged(() => image.metadata())
  requireSize(metadata, maxPixels)
  if (format === 'TIFF') await requireUsualTiff(bytes, metadata)
  const { space, depth } = metadata
  if (format === 'GIF') {
    const rgba = await unlessDamaged(() => image.ensureAlpha().raw().toBuffer())
    const { width, height } = metadata
    const data = await unlessDamaged(() => gifToRgb(bytes, rgba, metadata))
    return { width, height, channels: 3, data }
  }

  // Of 16 bits, Pillow keeps the high 8. libvips does so only for RGB.
  const isDeep = depth === 'ushort' && space !== 'rgb16'
  if (shrinkTo) image.resize({ ...shrinkTo, fit: 'outside', withoutEnlargement: true })
  if (space === 'cmyk') image.pipelineColourspace('cmyk').toColourspace('cmyk')
  else image.removeAlpha().toColourspace(space === 'b-w' || space === 'grey16' ? space : 'srgb')
  image.raw({ depth: isDeep ? 'ushort' : 'uchar' })

  const { data, info } = await unlessDamaged(() => image.toBuffer({ resolveWithObject: true }))
  // Byte 25 of a PNG is its colour type. With an alpha channel, Pillow reads grey as it does RGB.
  const isClipped =
    space === 'grey16' && (format === 'TIFF' || (format === 'PNG' && bytes[25] === 0))
  const levels = isClipped ? unclippedLevels(data) : isDeep ? highBytes(data) : data
  return {
    width: info.width,
    height: info.height,
    channels: info.channels === 1 ? 1 : 3,
    data: space === 'cmyk' ? cmykToRgb(levels, info.channels) : levels,
  }
}

function highBytes(words: Buffer): Uint8Array {
  return new Uint8Array(words.length / 2).map((_, index) => words[2 * index + 1] as number)
}

/** Pillow turns each level over 255 white, and no file says if its model was trained on that. */
function unclippedLevels(words: Buffer): Uint8Array {
  if (highBytes(words).every((byte) => byte === 0))
    return new Uint8Array(words.length / 2).map((_, index) => words[2 * index] as number)
  throw badRequest(
    'The image is 16-bit grey with levels over 255, which may be scaled or clipped. Convert it to 8 bits as was done in training, or send its values as a nested list.',
  )
}

function requireSize({ width, height }: Size, maxPixels: number): void {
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
}

/** The most channels of each colour space, with alpha. libvips never finishes some Lab images. */
const tiffChannels: Readonly<Record<string, number>> = {
  'b-w': 2,
  grey16: 2,
  srgb: 4,
  rgb16: 4,
  cmyk: 5,
}

async function requireUsualTiff(
  bytes: Buffer,
  { space, depth, channels }: Metadata,
): Promise<void> {
  const hasLevels = depth === 'uchar' || depth === 'ushort' || (space === 'b-w' && depth !== 'char')
  if (!hasLevels || channels > (tiffChannels[space] ?? 0))
    throw notRead(
      `a TIFF with ${channels} channel(s) of the type ${depth} in the colour space ${space}`,
    )
  if (holdsPlainYCbCr(await unlessDamaged(() => readTiffTags(bytes))))
    throw notRead('a TIFF in YCbCr')
}

function notRead(what: string): Error {
  return badRequest(
    `The image is ${what}, which is not read. Expected a ${imageFormats} image, in RGB, CMYK or grey.`,
  )
}

async function unlessDamaged<Value>(read: () => Value | Promise<Value>): Promise<Value> {
  try {
    return await read()
  } catch (error) {
    throw badRequest(`The image is damaged or cut short: ${messageOf(error).split('\n')[0]}`)
  }
}
