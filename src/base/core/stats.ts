// The response to GET /stats: one server's totals, each since its model or workflow was loaded.

export interface Histogram {
  /** The upper bound of each bucket but the last, which has none. */
  readonly bounds: readonly number[]
  /** By bucket, not cumulative. */
  readonly counts: readonly number[]
  readonly sum: number
}

export type OutcomeCounts = Record<
  'ok' | 'invalid' | 'failed' | 'refused' | 'expired' | 'cancelled',
  number
>

export interface VersionStats {
  readonly name: string
  readonly version: string
  readonly outcomes: OutcomeCounts
  readonly durationSeconds: Histogram
  readonly batchSize: Histogram
  readonly queued: number
  readonly running: number
  readonly workers: number
}

export interface NodeStats {
  readonly name: string
  readonly attempts: number
  readonly errors: number
  readonly skips: number
  readonly durationSeconds: Histogram
}

export interface WorkflowStats {
  readonly name: string
  readonly outcomes: OutcomeCounts
  readonly durationSeconds: Histogram
  readonly running: number
  readonly nodes: readonly NodeStats[]
}

export interface Stats {
  readonly models: readonly VersionStats[]
  readonly workflows: readonly WorkflowStats[]
}
