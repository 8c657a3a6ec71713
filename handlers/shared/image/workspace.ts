// The memory in which resample-line.wat works. Its SIMD is several times as fast as a loop here.
import { readFileSync } from 'node:fs'
import { assetPath } from '../../../src/base/system/package.js'
import { fractionBits, type Taps } from './kernels.js'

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

export function tapBytes({ starts, counts, weights }: Taps): number {
  return starts.byteLength + counts.byteLength + weights.byteLength
}

/** Memory with a region of each size, which starts `at` its offset. Valid until the next call. */
export function workspaceFor<Region extends string>(sizes: Readonly<Record<Region, number>>) {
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
