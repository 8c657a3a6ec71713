// Resizes and crops to the same 8-bit values as Pillow or torchvision, which libvips's resize does not.
// Only the pixels inside the crop are computed.

import { readFileSync } from 'node:fs'
import { assetPath } from '../../../src/base/system/package.js'
import type { Axis, Pixels } from './geometry.js'

export function resample(
  image: Pixels,
  horizontal: Axis,
  vertical: Axis,
  interpolation: Interpolation,
  backend: ResizeBackend = 'pillow',
): Pixels {
  if (isWhole(horizontal) && isWhole(vertical)) return image
  const { channels } = image
  const across = spanOf(tapsOf(horizontal, interpolation, backend))
  const down = spanOf(tapsOf(vertical, interpolation, backend))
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

// The weights of a resize along one axis, in Pillow's fixed-point arithmetic.

export const fractionBits = 22

const sinc = (x: number) => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x))

/** `weight` takes the signed distance from the centre, which is at most `radius`. */
const kernels = {
  box: { radius: 0.5, weight: (x: number) => (x > -0.5 && x <= 0.5 ? 1 : 0) },
  bilinear: { radius: 1, weight: (x: number) => Math.max(0, 1 - Math.abs(x)) },
  hamming: {
    radius: 1,
    weight: (x: number) => (Math.abs(x) < 1 ? sinc(x) * (0.54 + 0.46 * Math.cos(Math.PI * x)) : 0),
  },
  bicubic: {
    radius: 2,
    weight(x: number) {
      const d = Math.abs(x)
      if (d < 1) return 1 + d * d * (1.5 * d - 2.5)
      return d < 2 ? 2 - d * (4 - d * (2.5 - 0.5 * d)) : 0
    },
  },
  lanczos: { radius: 3, weight: (x: number) => (Math.abs(x) < 3 ? sinc(x) * sinc(x / 3) : 0) },
}

/** In the order of Pillow's codes, which `preprocessor_config.json` uses. */
export const interpolations = [
  'nearest',
  'lanczos',
  'bilinear',
  'bicubic',
  'box',
  'hamming',
] as const
export type Interpolation = (typeof interpolations)[number]

/** On tensors, torchvision rounds its weights more coarsely, which moves a few pixels by a level. */
export const resizeBackends = ['pillow', 'torchvision'] as const
export type ResizeBackend = (typeof resizeBackends)[number]

/** Kept pixel `i` is the sum of `counts[i]` source pixels from `starts[i]`, times row `i` of `weights`. */
interface Taps {
  readonly starts: Int32Array
  readonly counts: Int32Array
  readonly weights: Int32Array
  readonly rowLength: number
}

export function tapsOf(
  axis: Axis,
  interpolation: Interpolation,
  backend: ResizeBackend = 'pillow',
): Taps {
  const { source, scaled, offset, length } = axis
  if (interpolation === 'nearest' || source === scaled) return nearestTaps(axis, backend)

  const filter = filterOf(axis, interpolation)
  const { row } = filter
  // PyTorch has no kernel for the other two.
  const isShort = backend === 'torchvision' && !['box', 'hamming'].includes(interpolation)
  const bits = isShort ? shortFractionBits(axis, filter) : fractionBits
  const [one, unit] = [2 ** bits, 2 ** (fractionBits - bits)]
  const starts = new Int32Array(length)
  const counts = new Int32Array(length)
  const weights = new Int32Array(length * row.length)
  for (let kept = 0; kept < length; kept++) {
    const { start, count } = filter.weigh(offset + kept)
    for (let tap = 0; tap < count; tap++) {
      const weight = row[tap] as number
      weights[kept * row.length + tap] = Math.trunc(weight * one + Math.sign(weight) / 2) * unit
    }
    starts[kept] = start
    counts[kept] = count
  }
  return { starts, counts, weights, rowLength: row.length }
}

/** `weigh` fills `row` with the weights for one scaled pixel, and says which source pixels they are for. */
function filterOf({ source, scaled }: Axis, kernel: keyof typeof kernels) {
  const { radius, weight } = kernels[kernel]
  const step = source / scaled
  // Widening the kernel by the shrink factor is what keeps fine detail from aliasing.
  const spread = Math.max(step, 1)
  const reach = radius * spread
  const row = new Float64Array(2 * Math.ceil(reach) + 1)
  function weigh(pixel: number) {
    const centre = (pixel + 0.5) * step
    const start = Math.max(0, Math.floor(centre - reach + 0.5))
    const count = Math.min(source, Math.floor(centre + reach + 0.5)) - start
    let total = 0
    for (let tap = 0; tap < count; tap++) {
      row[tap] = weight((start + tap - centre + 0.5) * (1 / spread))
      total += row[tap] as number
    }
    for (let tap = 0; tap < count; tap++) row[tap] = (row[tap] as number) / total
    return { start, count }
  }
  return { row, weigh }
}

/** PyTorch takes as many bits as let the largest weight of the whole axis fit an int16. */
function shortFractionBits({ source, scaled }: Axis, { row, weigh }: ReturnType<typeof filterOf>) {
  // An enlarged axis can be very long, and its first pixel already has a weight of 1 or more.
  const pixels = scaled > source ? 1 : scaled
  let largest = 0
  for (let pixel = 0; pixel < pixels; pixel++) {
    const { count } = weigh(pixel)
    for (let tap = 0; tap < count; tap++) largest = Math.max(largest, row[tap] as number)
  }
  let bits = fractionBits
  while (Math.round(largest * 2 ** bits) >= 2 ** 15) bits--
  return bits
}

function nearestTaps({ source, scaled, offset, length }: Axis, backend: ResizeBackend): Taps {
  const step = source / scaled
  const starts = new Int32Array(length)
  // Pillow adds up the steps and PyTorch multiplies in float32, so they break ties differently.
  for (let index = 0, centre = step / 2; index < offset + length; index++, centre += step) {
    if (index < offset) continue
    const position = backend === 'pillow' ? centre : Math.fround((index + 0.5) * Math.fround(step))
    starts[index - offset] = Math.min(position, source - 1)
  }
  const ones = (value: number) => new Int32Array(length).fill(value)
  return { starts, counts: ones(1), weights: ones(2 ** fractionBits), rowLength: 1 }
}

// The memory in which resample-line.wat works. Its SIMD is several times as fast as a loop here.

/** The part that is used here. TypeScript declares it only together with the DOM. */
declare const WebAssembly: {
  Module: new (bytes: Uint8Array) => object
  Memory: new (pages: { initial: number }) => { readonly buffer: ArrayBuffer }
  Instance: new (
    module: object,
    imports: object,
  ) => { readonly exports: { resampleLine(...values: number[]): void } }
}

const pageBytes = 2 ** 16
/** A line is read and written a little past its end. */
const slackBytes = 8
/** Such memory never shrinks, so a larger image gets its own, which is then collected. */
const keptBytes = 8 * 2 ** 20

const module = new WebAssembly.Module(
  readFileSync(assetPath('handlers/shared/image/resample-line.wasm')),
)
let kept: ReturnType<typeof instantiate> | undefined

function instantiate(size: number) {
  const memory = new WebAssembly.Memory({ initial: Math.ceil(size / pageBytes) })
  const { exports } = new WebAssembly.Instance(module, { host: { memory, fractionBits } })
  return { buffer: memory.buffer, resampleLine: exports.resampleLine }
}

function tapBytes({ starts, counts, weights }: Taps): number {
  return starts.byteLength + counts.byteLength + weights.byteLength
}

/** Memory with a region of each size, which starts `at` its offset. Valid until the next call. */
function workspaceFor<Region extends string>(sizes: Readonly<Record<Region, number>>) {
  const at = {} as Record<Region, number>
  let size = 0
  for (const region in sizes) {
    at[region] = size
    size += 4 * Math.ceil(sizes[region] / 4) + slackBytes
  }
  kept ??= instantiate(keptBytes)
  const { buffer, resampleLine } = size <= keptBytes ? kept : instantiate(size)

  /**
   * Keeps the taps in a region of `tapBytes(taps)`. The result makes a line of pixels at `target` from
   * the one at `source`. Both have a pixel every `step` bytes, but it writes four for each.
   */
  function resamplerOf({ starts, counts, weights, rowLength }: Taps, region: Region) {
    const { length } = starts
    const startsAt = at[region]
    const countsAt = startsAt + starts.byteLength
    const weightsAt = countsAt + counts.byteLength
    new Int32Array(buffer, startsAt).set(starts)
    new Int32Array(buffer, countsAt).set(counts)
    new Int32Array(buffer, weightsAt).set(weights)
    return (source: number, target: number, step: number): void =>
      resampleLine(source, target, step, length, startsAt, countsAt, weightsAt, 4 * rowLength)
  }
  return { bytes: new Uint8Array(buffer), at, resamplerOf }
}
