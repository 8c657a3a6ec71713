// Changes a sound's sample rate with a windowed sinc, a block at a time. The filter has the
// parameters of FFmpeg's default, through which most speech models got their training data.

/** The filter's length, in samples of the lower rate. */
const filterSize = 32
/** The share of the lower rate's band that is kept. */
const cutoff = 0.97
const kaiserBeta = 9
/** Between rates that would need more, each sample takes the nearest of these offsets. */
const maxPhases = 1024

export class Resampler {
  readonly #taps: number
  readonly #phases: number
  /** A filter for each offset from 0 to 1 between two input samples, both ends included. */
  readonly #filters: Float32Array
  /** The input that is still needed. It starts at sample `#dropped` of the padded sound. */
  #pending: Float32Array
  #dropped = 0
  #received = 0
  #produced = 0

  constructor(
    readonly from: number,
    private readonly to: number,
  ) {
    const bandwidth = Math.min((to * cutoff) / from, 1)
    this.#taps = from === to ? 0 : 2 * Math.ceil(filterSize / bandwidth / 2)
    this.#phases = Math.min(to / greatestCommonDivisor(from, to), maxPhases)
    this.#filters = filtersFor(this.#taps, this.#phases, bandwidth)
    this.#pending = new Float32Array(Math.max(0, this.#taps / 2 - 1))
  }

  /** Gives the output that the input so far decides. */
  push(samples: Float32Array): Float32Array {
    if (this.from === this.to) return samples
    this.#received += samples.length
    return this.#produce(samples, this.#received - this.#taps / 2)
  }

  /** Gives the rest, as if silence followed. */
  end(): Float32Array {
    return this.#produce(new Float32Array(this.#taps), this.#received)
  }

  /** The output samples that lie before the input's sample `until`. */
  #produce(added: Float32Array, until: number): Float32Array {
    const { from, to } = this
    const [taps, phases, filters] = [this.#taps, this.#phases, this.#filters]
    const input = new Float32Array(this.#pending.length + added.length)
    input.set(this.#pending)
    input.set(added, this.#pending.length)
    const output = new Float32Array(Math.max(0, Math.ceil((until * to) / from) - this.#produced))
    for (let at = 0; at < output.length; at++) {
      const position = (this.#produced + at) * from
      const whole = Math.floor(position / to)
      const start = (whole - this.#dropped) | 0
      const filter = (Math.round(((position - whole * to) * phases) / to) * taps) | 0
      let [even, odd] = [0, 0]
      for (let tap = 0; tap < taps; tap += 2) {
        even += (input[start + tap] as number) * (filters[filter + tap] as number)
        odd += (input[start + tap + 1] as number) * (filters[filter + tap + 1] as number)
      }
      output[at] = even + odd
    }
    this.#produced += output.length
    const next = Math.floor((this.#produced * from) / to)
    this.#pending = input.subarray(next - this.#dropped)
    this.#dropped = next
    return output
  }
}

function filtersFor(taps: number, phases: number, bandwidth: number): Float32Array {
  const filters = new Float32Array((phases + 1) * taps)
  for (let phase = 0; phase <= phases; phase++) {
    const weights = Array.from({ length: taps }, (_, tap) => {
      const distance = tap - (taps / 2 - 1) - phase / phases
      const angle = Math.PI * distance * bandwidth
      const window = besselI0(kaiserBeta * Math.sqrt(1 - ((2 * distance) / taps) ** 2))
      return (angle === 0 ? 1 : Math.sin(angle) / angle) * window
    })
    const total = weights.reduce((sum, weight) => sum + weight, 0)
    filters.set(
      weights.map((weight) => weight / total),
      phase * taps,
    )
  }
  return filters
}

function besselI0(x: number): number {
  let sum = 1
  for (let k = 1, term = 1; term > sum * 1e-12; k++) {
    term *= (x * x) / (4 * k * k)
    sum += term
  }
  return sum
}

function greatestCommonDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestCommonDivisor(b, a % b)
}
