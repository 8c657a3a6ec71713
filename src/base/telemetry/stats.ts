import type { Histogram, Stats } from '../core/stats.js'
import { type Snapshot, total } from './series.js'
import type { Distribution } from './tallies.js'

export function statsOf({ versions, workflows }: Snapshot): Stats {
  return {
    models: versions.map(([{ name, version, outcomes, latency, batchSize }, statuses]) => ({
      name,
      version,
      outcomes,
      durationSeconds: histogramOf(latency),
      batchSize: histogramOf(batchSize),
      queued: total(statuses, ({ queued }) => queued),
      running: total(statuses, ({ running }) => running),
      workers: total(statuses, ({ workers }) => workers.length),
    })),
    workflows: workflows.map(({ name, outcomes, duration, holders, nodes }) => ({
      name,
      outcomes,
      durationSeconds: histogramOf(duration),
      running: total(holders, ({ pending }) => pending()),
      nodes: [...nodes].map(([name, { attempts, errors, skips, duration }]) => ({
        name,
        attempts,
        errors,
        skips,
        durationSeconds: histogramOf(duration),
      })),
    })),
  }
}

function histogramOf({ bounds, counts, sum }: Distribution): Histogram {
  return { bounds, counts: [...counts], sum }
}
