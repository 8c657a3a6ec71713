export interface Size {
  readonly height: number
  readonly width: number
}

/** An 8-bit image, row by row, with each pixel's channels side by side. */
export interface Pixels extends Size {
  readonly channels: 1 | 3
  readonly data: Uint8Array | Uint8ClampedArray
}

/** ITU-R 601 luma of the encoded values, like Pillow's mode L. libvips would use linear light. */
export function toGrey(image: Pixels): Pixels {
  if (image.channels === 1) return image
  const { data: rgb } = image
  const data = new Uint8Array(rgb.length / 3)
  for (let from = 0, to = 0; to < data.length; from += 3, to++) {
    const luma =
      (rgb[from] as number) * 19595 +
      (rgb[from + 1] as number) * 38470 +
      (rgb[from + 2] as number) * 7471
    data[to] = (luma + 0x8000) >> 16
  }
  return { ...image, channels: 1, data }
}

/** Takes the inks away from white, with no colour profile, like Pillow. */
export function cmykToRgb(inks: Uint8Array, stride: number): Uint8Array {
  const rgb = new Uint8Array((inks.length / stride) * 3)
  for (let from = 0, to = 0; to < rgb.length; from += stride) {
    const paper = (255 - (inks[from + 3] as number)) / 255
    for (let ink = 0; ink < 3; ink++) rgb[to++] = (255 - (inks[from + ink] as number)) * paper + 0.5
  }
  return rgb
}
