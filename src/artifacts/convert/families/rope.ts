// Rotary position embeddings: how fast each pair of a head's values turns.
import { isRecord } from '../../../base/core/collections.js'
import { flag, oneOf, positive } from '../../../base/core/values.js'
import { only, readFields } from '../../../base/formats/fields.js'
import type { Config } from '../family.js'

const kind = oneOf('default', 'dynamic', 'linear', 'llama3', 'yarn')

const schema = {
  rope_type: kind,
  type: kind,
  rope_theta: positive,
  factor: positive,
  original_max_position_embeddings: positive,
  low_freq_factor: positive,
  high_freq_factor: positive,
  attention_factor: positive,
  beta_fast: positive,
  beta_slow: positive,
  truncate: flag,
  partial_rotary_factor: only(1),
}

export interface Rope {
  /** Radians for each position. */
  readonly rates: readonly number[]
  /** Scales the sines and cosines. */
  readonly gain: number
}

/** `positions` is the config's `max_position_embeddings`. */
export function readRope(config: Config, theta: number, size: number, positions: number): Rope {
  const key = isRecord(config.rope_scaling) ? 'rope_scaling' : 'rope_parameters'
  const it = readFields(`config.json: ${key}`, config[key], schema)
  const { rope_theta: base = theta, original_max_position_embeddings: trained = positions } = it
  const { factor = positions / trained } = it
  const type = it.rope_type ?? it.type ?? 'default'
  const clamp = (share: number): number => Math.min(1, Math.max(0, share))

  /** The pair that turns this many times in the context that the model was trained on. */
  const pairTurning = (turns: number): number =>
    (size * Math.log(trained / (turns * 2 * Math.PI))) / (2 * Math.log(base))
  const [down, up] = it.truncate === false ? [Number, Number] : [Math.floor, Math.ceil]
  const first = Math.max(0, down(pairTurning(it.beta_fast ?? 32)))
  const last = Math.min(size - 1, up(pairTurning(it.beta_slow ?? 1)))
  const { low_freq_factor: low = 1, high_freq_factor: high = 4 } = it

  /** How much of a pair's rate is slowed by the factor. */
  const slowed = {
    default: () => 0,
    // It begins only past the context's end.
    dynamic: () => 0,
    linear: () => 1,
    llama3: (rate: number) => 1 - clamp(((trained * rate) / (2 * Math.PI) - low) / (high - low)),
    yarn: (_: number, pair: number) => clamp((pair - first) / (last - first || 0.001)),
  }[type]
  const rates = Array.from({ length: size / 2 }, (_, pair) => {
    // Rounded as PyTorch rounds, since a far position multiplies any difference.
    const rate = Math.fround(1 / Math.fround(base ** Math.fround((2 * pair) / size)))
    const share = slowed(rate, pair)
    return Math.fround(rate * (1 - share + share / factor))
  })
  const yarnGain = it.attention_factor ?? (factor > 1 ? 0.1 * Math.log(factor) + 1 : 1)
  return { rates, gain: type === 'yarn' ? yarnGain : 1 }
}
