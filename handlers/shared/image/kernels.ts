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

/** An axis of `source` pixels is scaled to `scaled`, of which `length` from `offset` are kept. */
export interface Axis {
  readonly source: number
  readonly scaled: number
  readonly offset: number
  readonly length: number
}

/** Kept pixel `i` is the sum of `counts[i]` source pixels from `starts[i]`, times row `i` of `weights`. */
export interface Taps {
  readonly starts: Int32Array
  readonly counts: Int32Array
  readonly weights: Int32Array
  readonly rowLength: number
}

export function tapsOf(axis: Axis, interpolation: Interpolation): Taps {
  const { source, scaled, offset, length } = axis
  if (interpolation === 'nearest' || source === scaled) return nearestTaps(axis)

  const { radius, weight } = kernels[interpolation]
  const step = source / scaled
  // Widening the kernel by the shrink factor is what keeps fine detail from aliasing.
  const spread = Math.max(step, 1)
  const reach = radius * spread
  const rowLength = 2 * Math.ceil(reach) + 1
  const starts = new Int32Array(length)
  const counts = new Int32Array(length)
  const weights = new Int32Array(length * rowLength)
  const row = new Float64Array(rowLength)
  for (let kept = 0; kept < length; kept++) {
    const centre = (offset + kept + 0.5) * step
    const start = Math.max(0, Math.floor(centre - reach + 0.5))
    const count = Math.min(source, Math.floor(centre + reach + 0.5)) - start
    let total = 0
    for (let tap = 0; tap < count; tap++) {
      row[tap] = weight((start + tap - centre + 0.5) * (1 / spread))
      total += row[tap] as number
    }
    for (let tap = 0; tap < count; tap++) {
      weights[kept * rowLength + tap] = Math.round(
        ((row[tap] as number) / total) * 2 ** fractionBits,
      )
    }
    starts[kept] = start
    counts[kept] = count
  }
  return { starts, counts, weights, rowLength }
}

function nearestTaps({ source, scaled, offset, length }: Axis): Taps {
  const step = source / scaled
  const starts = new Int32Array(length)
  // Adding up the steps, not multiplying, breaks ties between two pixels the way Pillow does.
  for (let index = 0, centre = step / 2; index < offset + length; index++, centre += step) {
    if (index >= offset) starts[index - offset] = centre
  }
  const ones = (value: number) => new Int32Array(length).fill(value)
  return { starts, counts: ones(1), weights: ones(2 ** fractionBits), rowLength: 1 }
}
