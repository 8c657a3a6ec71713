// What values a tensor takes on the samples, channel by channel.

export class ChannelStatistics {
  readonly min: Float32Array
  readonly max: Float32Array
  readonly #sums: Float64Array
  #count = 0
  /** How many values of a channel one sample has, in a convolution's tensor. */
  area = 1

  constructor(channels: number) {
    this.min = new Float32Array(channels)
    this.max = new Float32Array(channels)
    this.#sums = new Float64Array(channels)
  }

  get mean(): Float64Array {
    return this.#sums.map((total) => total / this.#count)
  }

  /** The largest absolute value. */
  get peak(): Float32Array {
    return this.max.map((max, channel) => Math.max(max, -(this.min[channel] as number)))
  }

  /** `values` has `area` of each channel in turn, any number of times. */
  add(values: Float32Array, area: number): void {
    const channels = this.min.length
    this.area = area
    this.#count += values.length / channels
    for (let at = 0, channel = 0; at < values.length; channel = (channel + 1) % channels) {
      let min = this.min[channel] as number
      let max = this.max[channel] as number
      let total = 0
      for (const end = at + area; at < end; at++) {
        const value = values[at] as number
        if (value < min) min = value
        if (value > max) max = value
        total += value
      }
      this.min[channel] = min
      this.max[channel] = max
      this.#sums[channel] = (this.#sums[channel] as number) + total
    }
  }
}

/** By the tensor's name. */
export type Statistics = ReadonlyMap<string, ChannelStatistics>

export function largest(values: Iterable<number>): number {
  let max = 0
  for (const value of values) if (Math.abs(value) > max) max = Math.abs(value)
  return max
}
