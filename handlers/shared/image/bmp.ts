// libvips has no BMP decoder.
import type { Pixels, Size } from './geometry.js'

export function bmpSize(bmp: Buffer): Size {
  return { width: bmp.readUInt32LE(18), height: Math.abs(bmp.readInt32LE(22)) }
}

export async function decodeBmp(bmp: Buffer): Promise<Pixels> {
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
