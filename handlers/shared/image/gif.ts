import type { Size } from './geometry.js'

/**
 * libvips leaves a GIF's transparent pixels black, and so the canvas around its first frame. Pillow
 * gives both the transparent colour, or else the palette's first. `rgba` is changed in place.
 */
export function gifToRgb(gif: Buffer, rgba: Uint8Array, { width, height }: Size): Uint8Array {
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
