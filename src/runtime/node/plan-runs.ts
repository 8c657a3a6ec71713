import type { RunLimits } from '../wire/messages.js'
import type { Item } from './collate.js'

/**
 * What one more run costs, as a number of tokens. On a CPU it is the time to read the weights again,
 * as measured on MiniLM. A GPU computes far more in the time that a run takes to launch: an estimate.
 */
export const runCosts = { cpu: 16, gpu: 256 }

/**
 * Divides a batch's items into runs of the model: like shapes together, near lengths together,
 * shortest first, within the limits. An item that is over a limit by itself runs alone.
 */
export function planRuns<Each extends Item>(
  items: readonly Each[],
  limits: RunLimits,
  runCost: number,
): Each[][] {
  const groups = new Map<string | Each, Each[]>()
  for (const item of items) {
    const key = (limits.join ? item.shapeKey : undefined) ?? item
    const group = groups.get(key)
    if (group === undefined) groups.set(key, [item])
    else group.push(item)
  }
  const runs: Each[][] = []
  for (const group of groups.values()) {
    group.sort((one, other) => one.length - other.length)
    const ends = cheapestEnds(group, limits, runCost)
    for (let start = 0; start < group.length; start = ends[start] as number) {
      runs.push(group.slice(start, ends[start]))
    }
  }
  return runs
}

/** For each start, where its run should end, so that padding and runs cost least from there on. */
function cheapestEnds(sorted: readonly Item[], limits: RunLimits, runCost: number): number[] {
  const ends = new Array<number>(sorted.length)
  const costs = new Array<number>(sorted.length + 1).fill(0)
  for (let start = sorted.length - 1; start >= 0; start--) {
    let [rows, least] = [0, Number.POSITIVE_INFINITY]
    for (let end = start + 1; end <= sorted.length; end++) {
      const longest = sorted[end - 1] as Item
      rows += longest.rows
      const tokens = rows * longest.length
      if (end > start + 1 && (rows > limits.maxRows || tokens > limits.maxTokens)) break
      const cost = runCost + tokens + (costs[end] as number)
      if (cost > least) continue
      least = cost
      ends[start] = end
    }
    costs[start] = least
  }
  return ends
}
