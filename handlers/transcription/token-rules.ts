// Which tokens Whisper may write next.

import type { GenerationConfig } from './model-config.js'

/** Sets the logit of each token that may not follow `written` to -Infinity. */
export type Restrict = (logits: Float32Array, written: readonly number[]) => void

export function tokenRules(config: GenerationConfig, hasTimestamps: boolean): Restrict {
  const { suppress_tokens = [], begin_suppress_tokens = [] } = config
  return (logits, written) => {
    for (const id of suppress_tokens) logits[id] = -Infinity
    if (written.length === 0) for (const id of begin_suppress_tokens) logits[id] = -Infinity
    if (hasTimestamps) restrictTimestamps(config, logits, written)
  }
}

/** Each segment is text between two timestamps, and time never goes back. */
function restrictTimestamps(
  { noTimestamps, end, max_initial_timestamp_index = Infinity }: GenerationConfig,
  logits: Float32Array,
  written: readonly number[],
): void {
  const zero = noTimestamps + 1
  const ban = (from: number, to?: number) => logits.fill(-Infinity, from, to)
  const [beforeLast = zero, last = 0] = [written.at(-2), written.at(-1)]
  const hasClosed = last >= zero && beforeLast < zero
  const latest = written.findLast((id) => id >= zero)
  ban(noTimestamps, zero)
  if (hasClosed) ban(0, end)
  else if (last >= zero) ban(zero)
  // The next segment may start when this one ends, but none is empty.
  if (latest !== undefined) ban(zero, hasClosed ? latest : latest + 1)
  if (written.length === 0) {
    ban(0, zero)
    ban(zero + max_initial_timestamp_index + 1)
  }

  // A timestamp is due once all of them together are likelier than any other token.
  let bestOther = -Infinity
  for (let id = 0; id < zero; id++)
    if ((logits[id] as number) > bestOther) bestOther = logits[id] as number
  let odds = 0
  for (let id = zero; id < logits.length; id++) odds += Math.exp((logits[id] as number) - bestOther)
  if (odds > 1) ban(0, zero)
}
