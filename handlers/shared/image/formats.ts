// Tells an image's format from its first bytes.
export const imageFormats = 'JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF'

/** Of the bytes in hex. The first that matches counts. */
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
export const readFormats: readonly Format[] = ['JPEG', 'PNG', 'WebP', 'GIF', 'BMP', 'TIFF', 'AVIF']

export function formatOf(bytes: Buffer): Format | undefined {
  const head = bytes.toString('hex', 0, 64)
  return formats.find((format) => signatures[format].test(head))
}

/** Whether or not its format is read, so that a refusal can name it. */
export function isImage(bytes: Buffer): boolean {
  return formatOf(bytes) !== undefined
}

/** The bytes of one value, by a TIFF field's type. */
const tiffTypeBytes = [0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8]

/** The first 16 bits of each tag. Throws if one is cut off: libtiff would go on without a palette. */
export function readTiffTags(tiff: Buffer): Map<number, number> {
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
export function holdsPlainYCbCr(tags: ReadonlyMap<number, number>): boolean {
  const [compression, photometric] = [tags.get(259), tags.get(262)]
  // 6 and 7 are JPEG, whose decoder converts.
  return photometric === 6 && compression !== 6 && compression !== 7
}
