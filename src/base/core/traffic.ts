export type Weights = readonly (readonly [version: string, weight: number])[]

export interface RetireRule {
  /** At least this share of runs never retires one of several equals. */
  readonly confidence: number
  /** Seconds for which a retired version stays loaded. */
  readonly tearDownAfter: number
}

export interface Retirement {
  readonly version: string
  /** In milliseconds since 1970. */
  readonly at: number
  readonly reason: string
  /** Undefined once it has been unregistered. */
  readonly tearDownAt: number | undefined
}

/** How one model's requests are divided among its versions. */
export interface Traffic {
  /** With none, the default version takes all. */
  readonly weights: Weights
  readonly stickyHeader?: string | undefined
  readonly retire?: RetireRule | undefined
  readonly retired: readonly Retirement[]
}

export const noTraffic: Traffic = { weights: [], retired: [] }
