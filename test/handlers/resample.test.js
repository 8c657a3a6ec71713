import { deepStrictEqual } from 'node:assert'
import fc from 'fast-check'
import t from 'tap'
import {
  fractionBits,
  interpolations,
  resample,
  tapsOf,
} from '../../dist/handlers/shared/image/resample.js'

/** The same sums, one byte at a time. */
function plainly({ width, channels, data }, horizontal, vertical, interpolation) {
  const [across, down] = [horizontal, vertical].map((axis) => tapsOf(axis, interpolation))
  const weigh = ({ starts, counts, weights, rowLength }, index, read) => {
    let sum = 2 ** (fractionBits - 1)
    for (let tap = 0; tap < counts[index]; tap++)
      sum += read(starts[index] + tap) * weights[index * rowLength + tap]
    return Math.max(0, Math.min(255, sum >> fractionBits))
  }
  const stride = horizontal.length * channels
  return Uint8Array.from({ length: vertical.length * stride }, (_, at) =>
    weigh(down, Math.floor(at / stride), (y) =>
      weigh(
        across,
        Math.floor((at % stride) / channels),
        (x) => data[(y * width + x) * channels + (at % channels)],
      ),
    ),
  )
}

function check(horizontal, vertical, channels, interpolation) {
  const [width, height] = [horizontal.source, vertical.source]
  // Black beside white makes the sharper kernels overshoot.
  const data = new Uint8Array(width * height * channels).map((_, i) => [0, 255, i, 0, 255][i % 5])
  const image = { width, height, channels, data }
  deepStrictEqual(
    resample(image, horizontal, vertical, interpolation).data,
    plainly(image, horizontal, vertical, interpolation),
  )
}

t.test('every size, crop and kernel gives the sums of its taps', async (t) => {
  const axis = fc
    .tuple(fc.integer({ min: 1, max: 40 }), fc.integer({ min: 1, max: 24 }), fc.nat(), fc.nat())
    .map(([source, scaled, cut, shift]) => {
      const margin = cut % scaled
      return { source, scaled, offset: shift % (margin + 1), length: scaled - margin }
    })
  const kinds = [fc.constantFrom(1, 3), fc.constantFrom(...interpolations)]
  t.doesNotThrow(() =>
    fc.assert(fc.property(axis, axis, ...kinds, check), { seed: 7, numRuns: 400 }),
  )
})

t.test('an image too large for the kept memory gives them too', async (t) => {
  const whole = (source, scaled) => ({ source, scaled, offset: 0, length: scaled })
  t.doesNotThrow(() => check(whole(3, 600), whole(5000, 2), 3, 'box'))
})
