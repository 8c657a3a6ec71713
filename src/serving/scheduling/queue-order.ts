export interface Waiting {
  readonly arrivedAt: number
  /** When its answer stops being of use, if that is known. Otherwise infinite. */
  readonly wantedBy: number
}

export interface Outlook {
  readonly now: number
  /** How long a batch usually takes. */
  readonly runMs: number
  /** How long a client who did not say is likely to wait. */
  readonly patienceMs: number
}

/** A batch can take longer than usual, and its answer must still travel. */
const runMargin = 2
/** Of a client's whole wait. For a quick model, delays outside the batch matter more than it does. */
const waitMargin = 0.2
/** Whoever still waits at this many times the guess has shown the guess wrong, and gets its turn. */
const provenPatient = 3

export function dueAt({ arrivedAt, wantedBy }: Waiting, patienceMs: number): number {
  return Number.isFinite(wantedBy) ? wantedBy : arrivedAt + patienceMs
}

/**
 * Chooses who runs next: the oldest of those who can still be answered in time, and then those with
 * the most time left. Under overload, plain first-come order would start each request just as its
 * client gives up, and so answer nobody.
 */
export function chooseNext<Item extends Waiting>(
  queue: readonly Item[],
  count: number,
  { now, runMs, patienceMs }: Outlook,
): Item[] {
  const isTimely = (item: Item): boolean => {
    const [allowedMs, waitedMs] = [dueAt(item, patienceMs) - item.arrivedAt, now - item.arrivedAt]
    const latestStartMs = Math.min(allowedMs - runMargin * runMs, allowedMs * (1 - waitMargin))
    return waitedMs <= latestStartMs || waitedMs > provenPatient * allowedMs
  }
  const timely: Item[] = []
  const late: Item[] = []
  for (const item of queue) {
    if (!isTimely(item)) late.push(item)
    else if (timely.push(item) === count) return timely
  }
  late.sort((one, other) => dueAt(other, patienceMs) - dueAt(one, patienceMs))
  return [...timely, ...late.slice(0, count - timely.length)]
}
