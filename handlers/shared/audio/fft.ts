// A Fourier transform of any length, since Whisper's 400 is no power of two.

export class PowerSpectrum {
  readonly #radices: number[] = []
  readonly #cos: Float64Array
  readonly #sin: Float64Array
  /** Two lists of complex numbers, each as its real parts and then its imaginary ones. */
  readonly #buffers: readonly [Float64Array, Float64Array]

  constructor(private readonly size: number) {
    for (let left = size, radix = 2; left > 1; ) {
      if (left % radix !== 0) radix++
      else {
        this.#radices.push(radix)
        left /= radix
      }
    }
    this.#cos = Float64Array.from({ length: size }, (_, at) => Math.cos((2 * Math.PI * at) / size))
    this.#sin = Float64Array.from({ length: size }, (_, at) => -Math.sin((2 * Math.PI * at) / size))
    this.#buffers = [new Float64Array(2 * size), new Float64Array(2 * size)]
  }

  /** Writes the squared magnitudes of the first `power.length` frequencies. */
  compute(samples: Float64Array, power: Float64Array): void {
    const { size } = this
    let [from, to] = this.#buffers
    from.fill(0, size).set(samples)
    let length = 1
    for (const radix of this.#radices) {
      this.#combine(from, to, length, radix)
      ;[from, to] = [to, from]
      length *= radix
    }
    for (let at = 0; at < power.length; at++)
      power[at] = (from[at] as number) ** 2 + (from[size + at] as number) ** 2
  }

  /** One pass of Stockham's algorithm: each `radix` transforms of `length` become a longer one. */
  #combine(from: Float64Array, to: Float64Array, length: number, radix: number): void {
    const [size, cos, sin] = [this.size, this.#cos, this.#sin]
    const count = (size / (length * radix)) | 0
    for (let frequency = 0; frequency < length * radix; frequency++) {
      const [target, first] = [frequency * count, (frequency % length) * radix * count]
      for (let at = 0; at < count; at++) {
        let real = from[first + at] as number
        let imaginary = from[size + first + at] as number
        for (let part = 1, turn = target; part < radix; part++) {
          const x = from[first + part * count + at] as number
          const y = from[size + first + part * count + at] as number
          real += x * (cos[turn] as number) - y * (sin[turn] as number)
          imaginary += x * (sin[turn] as number) + y * (cos[turn] as number)
          turn += turn + target < size ? target : target - size
        }
        to[target + at] = real
        to[size + target + at] = imaginary
      }
    }
  }
}
