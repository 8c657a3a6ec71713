/** Work that has begun, and what to do with its result when its turn comes. */
export interface Step {
  /** The bytes that it holds in memory until then. */
  readonly weight: number
  readonly ready: Promise<() => void>
}

/** Room for the others to go on while one request is slow. */
const stepsPerSlot = 8
/** Large steps get less of that room: what waits long is slow to be collected as garbage. */
const spareBytes = 500_000

/** Draws steps only as fast as they end, which bounds memory, and commits them in their order. */
export async function commitInOrder(
  steps: AsyncIterable<Step> | Iterable<Step>,
  concurrency: number,
): Promise<void> {
  const window: Step[] = []
  let weight = 0
  const isFull = (): boolean =>
    window.length >= concurrency * stepsPerSlot ||
    (window.length >= concurrency * 2 && weight > spareBytes)
  const commitOldest = async (): Promise<void> => {
    const oldest = window.shift()
    if (oldest === undefined) return
    weight -= oldest.weight
    const commit = await oldest.ready
    commit()
  }

  for await (const step of steps) {
    // Its failure is heard in its turn.
    step.ready.catch(() => {})
    window.push(step)
    weight += step.weight
    while (isFull()) await commitOldest()
  }
  while (window.length > 0) await commitOldest()
}
