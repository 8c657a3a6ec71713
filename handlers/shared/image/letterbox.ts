// YOLO's preprocessing: the image is resized to the same 8-bit values as by OpenCV's INTER_LINEAR,
// which blends the four nearest pixels and does not filter, and is then padded with grey.

import { type Axis, type Pixels, roundToEven } from './geometry.js'

const grey = 114
/** A weight of 1, in OpenCV's fixed point. */
const one = 2048

export function letterbox(image: Pixels, horizontal: Axis, vertical: Axis): Pixels {
  const { channels, data: source } = image
  const stride = image.width * channels
  const data = new Uint8Array(horizontal.length * vertical.length * channels).fill(grey)
  const columns = neighboursOf(horizontal, channels)
  for (const [y, row] of neighboursOf(vertical, stride).entries()) {
    let to = ((y - vertical.offset) * horizontal.length - horizontal.offset) * channels
    for (const column of columns) {
      for (let channel = 0; channel < channels; channel++) {
        // OpenCV drops these low bits, to stay within 16.
        const upper = (row.firstWeight * (blend(source, row.first + channel, column) >> 4)) >> 16
        const lower = (row.secondWeight * (blend(source, row.second + channel, column) >> 4)) >> 16
        data[to++] = (upper + lower + 2) >> 2
      }
    }
  }
  return { width: horizontal.length, height: vertical.length, channels, data }
}

/** The two source pixels around a scaled one, as distances in bytes. */
interface Neighbours {
  readonly first: number
  readonly second: number
  readonly firstWeight: number
  readonly secondWeight: number
}

function neighboursOf({ source, scaled }: Axis, bytes: number): Neighbours[] {
  const at = (index: number) => Math.min(Math.max(index, 0), source - 1) * bytes
  return Array.from({ length: scaled }, (_, index) => {
    const position = Math.fround((index + 0.5) / (scaled / source) - 0.5)
    const before = Math.floor(position)
    const fraction = Math.fround(position - before)
    return {
      first: at(before),
      second: at(before + 1),
      firstWeight: roundToEven(Math.fround(1 - fraction) * one),
      secondWeight: roundToEven(fraction * one),
    }
  })
}

function blend(source: Pixels['data'], rowStart: number, column: Neighbours): number {
  return (
    (source[rowStart + column.first] as number) * column.firstWeight +
    (source[rowStart + column.second] as number) * column.secondWeight
  )
}
