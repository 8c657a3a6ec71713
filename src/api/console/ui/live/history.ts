import { useRef } from 'preact/hooks'
import type { Stats } from '../../../../base/core/stats.js'
import { get } from '../api/client.js'
import { type Polled, pollMs, usePoll } from './use-poll.js'

export interface Sample {
  /** In milliseconds since 1970. */
  readonly at: number
  readonly stats: Stats
  /** A read has failed since the sample before, so what happened between them is unknown. */
  readonly followsGap: boolean
}

/** Oldest first. The server keeps only totals, so it starts when the page opens. */
export type History = readonly Sample[]

const keptMs = 5 * 60_000

export function useHistory(): Polled<History> {
  const kept = useRef<History>([])
  const hasFailed = useRef(false)
  return usePoll(async () => {
    const stats = await get<Stats>('/stats').catch((error: unknown) => {
      hasFailed.current = true
      throw error
    })
    const at = Date.now()
    const earlier = kept.current.filter((it) => at - it.at < keptMs)
    // A refresh comes between two polls, and a rate over a moment would be a spike.
    const isTooSoon = earlier.length > 1 && at - (earlier.at(-1)?.at ?? 0) < pollMs / 2
    const replaced = isTooSoon ? earlier.pop() : undefined
    const followsGap = hasFailed.current || (replaced?.followsGap ?? false)
    hasFailed.current = false
    kept.current = [...earlier, { at, stats, followsGap }]
    return kept.current
  })
}
