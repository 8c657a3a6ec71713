// From one vector per token to one per text. The modes have sentence-transformers' names.
type Values = Float32Array | Float64Array
/** `skipped` tokens came before these. */
type Pool = (tokens: Values, width: number, skipped: number) => ArrayLike<number>

/** The sum of the token vectors, each times the weight of its position. */
function weighted(weightOf: (position: number, length: number, skipped: number) => number): Pool {
  return (tokens, width, skipped) => {
    const sums = new Float64Array(width)
    const length = tokens.length / width
    for (let position = 0, from = 0; position < length; position++) {
      const weight = weightOf(position, length, skipped)
      for (let to = 0; to < width; to++, from++) {
        sums[to] = (sums[to] as number) + (tokens[from] as number) * weight
      }
    }
    return sums
  }
}

const pools = {
  cls: (tokens, width) => tokens.subarray(0, width),
  max(tokens, width) {
    const highest = tokens.slice(0, width)
    for (let from = width; from < tokens.length; ) {
      for (let to = 0; to < width; to++, from++) {
        highest[to] = Math.max(highest[to] as number, tokens[from] as number)
      }
    }
    return highest
  },
  mean: weighted((_, length) => 1 / length),
  mean_sqrt_len_tokens: weighted((_, length) => 1 / Math.sqrt(length)),
  weightedmean: weighted(
    (position, length, skipped) =>
      (2 * (skipped + position + 1)) / (length * (2 * skipped + length + 1)),
  ),
  lasttoken: (tokens, width) => tokens.subarray(-width),
} satisfies Record<string, Pool>

export type PoolingMode = keyof typeof pools
export const poolingModes = Object.keys(pools) as PoolingMode[]

/** `tokens` holds no padding, and its first `skipped` are left out. The vectors of several modes are laid end to end. */
export function pool(
  tokens: Values,
  width: number,
  modes: readonly PoolingMode[],
  skipped: number,
): Float32Array {
  const pooled = tokens.subarray(skipped * width)
  const vector = new Float32Array(width * modes.length)
  for (const [index, mode] of modes.entries())
    vector.set(pools[mode](pooled, width, skipped), index * width)
  return vector
}

/** Scales to length 1. A vector of zeros stays as it is. */
export function normalized(vector: Values): Values {
  let squares = 0
  for (const value of vector) squares += value * value
  const length = Math.max(Math.sqrt(squares), 1e-12)
  return vector.map((value) => value / length)
}
