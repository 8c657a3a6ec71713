import type { RunLimits } from '../wire/messages.js'
import type { Item } from './collate.js'

/** A run may compute this much more than its items need, plus a little for very short ones. */
const paddingAllowance = 1.15
const paddingSlack = 16

/**
 * Divides a batch's items into runs of the model: like shapes together, near lengths together,
 * shortest first, within the limits. An item that is over a limit by itself runs alone.
 */
export function planRuns<Each extends Item>(items: readonly Each[], limits: RunLimits): Each[][] {
  const groups = new Map<string | Each, Each[]>()
  for (const item of items) {
    const key = (limits.join ? item.shapeKey : undefined) ?? item
    const group = groups.get(key)
    if (group === undefined) groups.set(key, [item])
    else group.push(item)
  }
  const runs: Each[][] = []
  for (const group of groups.values()) {
    let run: Each[] | undefined
    let [rows, tokens] = [0, 0]
    for (const item of group.sort((one, other) => one.length - other.length)) {
      rows += item.rows
      tokens += item.rows * item.length
      const affordable = Math.min(limits.maxTokens, tokens * paddingAllowance + paddingSlack)
      if (run !== undefined && rows <= limits.maxRows && rows * item.length <= affordable) {
        run.push(item)
      } else {
        run = [item]
        runs.push(run)
        rows = item.rows
        tokens = item.rows * item.length
      }
    }
  }
  return runs
}
