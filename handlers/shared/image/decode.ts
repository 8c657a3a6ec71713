// From an image file's bytes to the pixels that Pillow would give.
import sharp, { type Metadata } from 'sharp'
import { badRequest, messageOf } from '../../../src/base/core/errors.js'
import type { Pixels, Size } from './geometry.js'

// The server budgets the CPU, and no image is seen twice.
sharp.concurrency(1)
sharp.cache(false)

/** JPEG's own limit. Without one, a thin strip costs far more than its pixel count suggests. */
const maxSide = 65_535

export const imageFormats = 'JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF'

/** Patterns of a file's first bytes, in hex. The first that matches counts. */
const signatures = {
  JPEG: /^ffd8ff/,
  PNG: /^89504e470d0a1a0a/,
  WebP: /^52494646.{8}57454250/,
  GIF: /^47494638/,
  BMP: /^424d.{24}(28|34|38|6c|7c)000000/,
  TIFF: /^(4949(2a|2b)00|4d4d00(2a|2b))/,
  'animated AVIF': /^.{8}6674797061766973/,
  // The box "ftyp" lists brands of four letters.
  AVIF: /^.{8}66747970(.{8})*61766966/,
  HEIC: /^.{8}66747970(6865(69|76)..|6d(69|73)6631)/,
  'MP4 or QuickTime video': /^.{8}66747970/,
  'OS/2 BMP': /^424d.{24}(0c|10|40)000000/,
  'JPEG 2000': /^(0000000c6a502020|ff4fff51)/,
  'JPEG XL': /^(ff0a|0000000c4a584c20)/,
  ICO: /^00000100..00/,
  Netpbm: /^503[1-7](0a|0d|20)/,
  PSD: /^3842505300/,
  QOI: /^716f696600/,
  PDF: /^255044462d/,
  SVG: /^(efbbbf)?(3c3f786d6c(..)*)?3c737667/,
}

export type Format = keyof typeof signatures

const formats = Object.keys(signatures) as Format[]

/** Only these reach a decoder. libvips would also render SVG documents. */
const supportedFormats: readonly Format[] = ['JPEG', 'PNG', 'WebP', 'GIF', 'BMP', 'TIFF', 'AVIF']

export function formatOf(bytes: Buffer): Format | undefined {
  const head = bytes.toString('hex', 0, 64)
  return formats.find((format) => signatures[format].test(head))
}

/** True also for a format that is not supported, so that the error can name it. */
export function isImage(bytes: Buffer): boolean {
  return formatOf(bytes) !== undefined
}

interface DecodeOptions {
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
  if (format === undefined || !supportedFormats.includes(format)) throw unsupported(`${format}`)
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
  if (format === 'TIFF') await requireSupportedTiff(bytes, metadata)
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

/** The maximum channels of each colour space, with alpha. libvips never finishes some Lab images. */
const tiffChannels: Readonly<Record<string, number>> = {
  'b-w': 2,
  grey16: 2,
  srgb: 4,
  rgb16: 4,
  cmyk: 5,
}

async function requireSupportedTiff(
  bytes: Buffer,
  { space, depth, channels }: Metadata,
): Promise<void> {
  const hasLevels = depth === 'uchar' || depth === 'ushort' || (space === 'b-w' && depth !== 'char')
  if (!hasLevels || channels > (tiffChannels[space] ?? 0))
    throw unsupported(
      `a TIFF with ${channels} channel(s) of the type ${depth} in the colour space ${space}`,
    )
  if (holdsPlainYCbCr(await unlessDamaged(() => readTiffTags(bytes))))
    throw unsupported('a TIFF in YCbCr')
}

function unsupported(what: string): Error {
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

/** The bytes of one value, by a TIFF field's type. */
const tiffTypeBytes = [0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8]

/** The first 16 bits of each tag. Throws if one is cut off: libtiff would go on without a palette. */
function readTiffTags(tiff: Buffer): Map<number, number> {
  const view = new DataView(tiff.buffer, tiff.byteOffset, tiff.length)
  const isLittleEndian = tiff[0] === 0x49
  const short = (at: number): number => view.getUint16(at, isLittleEndian)
  const isBig = short(2) === 43
  const long = (at: number): number =>
    isBig ? Number(view.getBigUint64(at, isLittleEndian)) : view.getUint32(at, isLittleEndian)
  const directory = long(isBig ? 8 : 4)
  const [count, first, step, valueAt] = isBig
    ? [long(directory), directory + 8, 20, 12]
    : [short(directory), directory + 2, 12, 8]
  const tags = new Map<number, number>()
  for (let at = first; at < first + count * step; at += step) {
    const size = long(at + 4) * (tiffTypeBytes[short(at + 2)] ?? 0)
    // Tags from 700 up hold metadata, which does not change the pixels.
    if (short(at) < 700 && size > step - valueAt && long(at + valueAt) + size > tiff.length)
      throw new Error(`its tag ${short(at)} ends early`)
    tags.set(short(at), short(at + valueAt))
  }
  return tags
}

/** libvips hands over such a TIFF's luma and chroma as if they were red, green and blue. */
function holdsPlainYCbCr(tags: ReadonlyMap<number, number>): boolean {
  const [compression, photometric] = [tags.get(259), tags.get(262)]
  // 6 and 7 are JPEG, whose decoder converts.
  return photometric === 6 && compression !== 6 && compression !== 7
}

// libvips has no BMP decoder, so bmp-ts reads those.

function bmpSize(bmp: Buffer): Size {
  return { width: bmp.readUInt32LE(18), height: Math.abs(bmp.readInt32LE(22)) }
}

async function decodeBmp(bmp: Buffer): Promise<Pixels> {
  const { decode } = await import('bmp-ts')
  const headerBytes = bmp.readUInt32LE(14)
  const bits = bmp.readUInt16LE(28)
  const compression = bmp.readUInt32LE(30)
  if (compression > 3) throw new Error(`its compression, ${compression}, is not read`)
  // The library would fill in the missing rows of a run-length image.
  const isRunLength = compression === 1 || compression === 2
  if (isRunLength && bmp.readUInt32LE(10) + bmp.readUInt32LE(34) > bmp.length)
    throw new Error('its pixels end early')
  // Without compression the masks of a longer header do not count, but the library would use them.
  const bytes = compression === 0 && bits > 8 && headerBytes > 40 ? Buffer.from(bmp) : bmp
  if (bytes !== bmp) bytes.writeUInt32LE(40, 14)
  const { width, height, data: rgba } = decode(bytes, { toRGBA: true, maxResolutionInMP: Infinity })

  // The library pads 5 and 6 bits with zeros, where Pillow scales them to 255.
  const hasSixGreen = compression === 3 && bytes.readUInt32LE(58) === 0x7e0
  const tops = bits === 16 ? [248, hasSixGreen ? 252 : 248, 248] : [255, 255, 255]
  const data = new Uint8Array(width * height * 3)
  for (const [channel, top] of tops.entries()) {
    for (let from = channel, to = channel; to < data.length; from += 4, to += 3)
      data[to] = ((rgba[from] as number) * 255) / top
  }
  return { width, height, channels: 3, data }
}

/**
 * libvips leaves a GIF's transparent pixels black, and so the canvas around its first frame. Pillow
 * gives both the transparent colour, or else the palette's first. `rgba` is changed in place.
 */
function gifToRgb(gif: Buffer, rgba: Uint8Array, { width, height }: Size): Uint8Array {
  const { colour, left, top, right, bottom } = firstFrame(gif)
  for (let y = 0, from = 0, to = 0; y < height; y++) {
    for (let x = 0; x < width; x++, from += 4) {
      const isDrawn = rgba[from + 3] !== 0 && x >= left && x < right && y >= top && y < bottom
      for (let channel = 0; channel < 3; channel++)
        rgba[to++] = (isDrawn ? rgba[from + channel] : colour[channel]) ?? 0
    }
  }
  return rgba.subarray(0, width * height * 3)
}

function firstFrame(gif: Buffer) {
  /** The palette that starts at `at`, if `flags` says that there is one. */
  const paletteOf = (flags: number, at: number): Buffer | undefined =>
    flags & 0x80 ? gif.subarray(at, at + 3 * (2 << (flags & 7))) : undefined
  const shared = paletteOf(gif.readUInt8(10), 13)
  let at = 13 + (shared?.length ?? 0)
  let index = 0
  // Extensions come first, each a label and then blocks that start with their length.
  while (gif[at] === 0x21) {
    if (gif[at + 1] === 0xf9 && gif.readUInt8(at + 3) & 1) index = gif.readUInt8(at + 6)
    at += 2
    while (gif.readUInt8(at) > 0) at += gif.readUInt8(at) + 1
    at++
  }
  const palette = paletteOf(gif.readUInt8(at + 9), at + 10) ?? shared
  const [left, top] = [gif.readUInt16LE(at + 1), gif.readUInt16LE(at + 3)]
  return {
    colour: palette?.subarray(3 * index, 3 * index + 3) ?? [index, index, index],
    left,
    top,
    right: left + gif.readUInt16LE(at + 5),
    bottom: top + gif.readUInt16LE(at + 7),
  }
}

/** Takes the inks away from white, with no colour profile, like Pillow. */
function cmykToRgb(inks: Uint8Array, stride: number): Uint8Array {
  const rgb = new Uint8Array((inks.length / stride) * 3)
  for (let from = 0, to = 0; to < rgb.length; from += stride) {
    const paper = (255 - (inks[from + 3] as number)) / 255
    for (let ink = 0; ink < 3; ink++) rgb[to++] = (255 - (inks[from + ink] as number)) * paper + 0.5
  }
  return rgb
}
