// Resizes and crops to the same 8-bit values as Pillow, which libvips's resize does not.
// Only the pixels inside the crop are computed.
import { type Axis, fractionBits, type Interpolation, type Taps, tapsOf } from './kernels.js'
import type { Pixels } from './pixels.js'

const half = 1 << (fractionBits - 1)

export function resample(
  image: Pixels,
  horizontal: Axis,
  vertical: Axis,
  interpolation: Interpolation,
): Pixels {
  if (isWhole(horizontal) && isWhole(vertical)) return image
  const across = tapsOf(horizontal, interpolation)
  const down = tapsOf(vertical, interpolation)
  const firstRow = down.starts[0] as number
  const endRow = (down.starts.at(-1) as number) + (down.counts.at(-1) as number)
  const { channels } = image
  const sourceStride = image.width * channels
  const rows = image.data.subarray(firstRow * sourceStride, endRow * sourceStride)

  const stride = horizontal.length * channels
  const narrowed = new Uint8ClampedArray((endRow - firstRow) * stride)
  const resampleRows = channels === 3 ? resampleRgbRows : resampleGreyRows
  resampleRows(rows, sourceStride, across, narrowed)
  const data = resampleColumns(narrowed, stride, firstRow, down)
  return { width: horizontal.length, height: vertical.length, channels, data }
}

function isWhole({ source, scaled, length }: Axis): boolean {
  return scaled === source && length === source
}

function resampleRgbRows(
  source: Pixels['data'],
  stride: number,
  { starts, counts, weights, rowLength }: Taps,
  target: Uint8ClampedArray,
): void {
  let to = 0
  for (let row = 0; row < source.length; row += stride) {
    for (let x = 0; x < starts.length; x++) {
      let from = row + (starts[x] as number) * 3
      let red = half
      let green = half
      let blue = half
      for (let tap = x * rowLength, end = tap + (counts[x] as number); tap < end; tap++) {
        const weight = weights[tap] as number
        red = (red + Math.imul(source[from++] as number, weight)) | 0
        green = (green + Math.imul(source[from++] as number, weight)) | 0
        blue = (blue + Math.imul(source[from++] as number, weight)) | 0
      }
      target[to++] = red >> fractionBits
      target[to++] = green >> fractionBits
      target[to++] = blue >> fractionBits
    }
  }
}

function resampleGreyRows(
  source: Pixels['data'],
  stride: number,
  { starts, counts, weights, rowLength }: Taps,
  target: Uint8ClampedArray,
): void {
  let to = 0
  for (let row = 0; row < source.length; row += stride) {
    for (let x = 0; x < starts.length; x++) {
      let from = row + (starts[x] as number)
      let sum = half
      for (let tap = x * rowLength, end = tap + (counts[x] as number); tap < end; tap++) {
        sum = (sum + Math.imul(source[from++] as number, weights[tap] as number)) | 0
      }
      target[to++] = sum >> fractionBits
    }
  }
}

function resampleColumns(
  source: Uint8ClampedArray,
  stride: number,
  firstRow: number,
  { starts, counts, weights, rowLength }: Taps,
): Uint8ClampedArray {
  const target = new Uint8ClampedArray(starts.length * stride)
  for (let y = 0, to = 0; y < starts.length; y++) {
    const top = ((starts[y] as number) - firstRow) * stride
    const firstTap = y * rowLength
    const endTap = firstTap + (counts[y] as number)
    for (let x = 0; x < stride; x++) {
      let sum = half
      for (let tap = firstTap, from = top + x; tap < endTap; tap++, from += stride) {
        sum = (sum + Math.imul(source[from] as number, weights[tap] as number)) | 0
      }
      target[to++] = sum >> fractionBits
    }
  }
  return target
}
