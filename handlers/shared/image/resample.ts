// Resizes and crops to the same 8-bit values as Pillow, which libvips's resize does not.
// Only the pixels inside the crop are computed.

import type { Pixels } from './geometry.js'
import { type Axis, type Interpolation, type Taps, tapsOf } from './kernels.js'
import { tapBytes, workspaceFor } from './workspace.js'

export function resample(
  image: Pixels,
  horizontal: Axis,
  vertical: Axis,
  interpolation: Interpolation,
): Pixels {
  if (isWhole(horizontal) && isWhole(vertical)) return image
  const { channels } = image
  const across = spanOf(tapsOf(horizontal, interpolation))
  const down = spanOf(tapsOf(vertical, interpolation))
  const stride = horizontal.length * channels
  const { bytes, at, resamplerOf } = workspaceFor({
    across: tapBytes(across.taps),
    down: tapBytes(down.taps),
    row: across.length * channels,
    narrowed: down.length * stride,
    result: vertical.length * stride,
  })

  const resampleRow = resamplerOf(across.taps, 'across')
  for (let row = 0; row < down.length; row++) {
    const from = ((down.first + row) * image.width + across.first) * channels
    bytes.set(image.data.subarray(from, from + across.length * channels), at.row)
    resampleRow(at.row, at.narrowed + row * stride, channels)
  }

  // The last four columns may spill into the next row's first, so they go first.
  const resampleColumns = resamplerOf(down.taps, 'down')
  for (let column = 4 * Math.floor((stride - 1) / 4); column >= 0; column -= 4) {
    resampleColumns(at.narrowed + column, at.result + column, stride)
  }
  const data = bytes.slice(at.result, at.result + vertical.length * stride)
  return { width: horizontal.length, height: vertical.length, channels, data }
}

function isWhole({ source, scaled, length }: Axis): boolean {
  return scaled === source && length === source
}

/** The source pixels that are read, and the taps as counted from the first of those. */
function spanOf(taps: Taps): { first: number; length: number; taps: Taps } {
  const { starts, counts } = taps
  const first = starts[0] as number
  const length = (starts.at(-1) as number) + (counts.at(-1) as number) - first
  return { first, length, taps: { ...taps, starts: starts.map((start) => start - first) } }
}
