// What ortserve is to reach, worked out from the medians of one workload.
import { crowdedOrtserve, crowdSize, int8Ortserve, ortserve } from './ortserve.js'
import { allPeers, isFloat32 } from './peers.js'
import { type Entries, type Metric, medianOf } from './results.js'
import type { ServerAdapter } from './server-adapter.js'

export interface Target {
  readonly description: string
  /** NaN if something that it needs was not measured. */
  measure(entries: Entries): { value: number; against?: string }
  readonly min?: number
  readonly under?: number
  /** Where three digits are too few. */
  readonly format?: (value: number) => string
}

/** ortserve's figure over another's. */
export function ratioTo(name: string, metric: Metric, subject = ortserve): Target['measure'] {
  return (entries) => ({
    value: medianOf(entries[subject.name], metric) / medianOf(entries[name], metric),
  })
}

export function ratioToBestPeer(
  metric: Metric,
  subject = ortserve,
  peers: readonly ServerAdapter[] = allPeers.filter(isFloat32),
): Target['measure'] {
  const direction = metric === 'rate' ? -1 : 1
  return (entries) => {
    const [best] = peers
      .map(({ name }) => ({ name, figure: medianOf(entries[name], metric) }))
      .filter(({ figure }) => !Number.isNaN(figure))
      .sort((a, b) => direction * (a.figure - b.figure))
    return { ...ratioTo(best?.name ?? '', metric, subject)(entries), against: best?.name }
  }
}

export const int8Accuracy: Target['measure'] = (entries) => ({
  value: entries[int8Ortserve.name]?.accuracy ?? Number.NaN,
})

export const int8Speed: readonly Target[] = [
  {
    description: 'Times the fastest float32 peer',
    measure: ratioToBestPeer('rate', int8Ortserve),
    min: 2,
  },
  {
    description: 'Times the fastest peer of equal or better accuracy',
    measure(entries) {
      const ours = int8Accuracy(entries).value
      const peers = allPeers.filter(({ name }) => (entries[name]?.accuracy ?? 0) >= ours)
      return ratioToBestPeer('rate', int8Ortserve, peers)(entries)
    },
    min: 1,
  },
  {
    description: 'Times the fastest peer of any accuracy',
    measure: ratioToBestPeer('rate', int8Ortserve, allPeers),
  },
]

export function inverse(measure: Target['measure']): Target['measure'] {
  return (entries) => ({ value: 1 / measure(entries).value })
}

export function own(metric: Metric): Target['measure'] {
  return (entries) => ({ value: medianOf(entries[ortserve.name], metric) })
}

export const megabytesPerModel: Target['measure'] = (entries) => {
  const [one, many] = [entries[ortserve.name], entries[crowdedOrtserve.name]]
  return { value: (medianOf(many, 'megabytes') - medianOf(one, 'megabytes')) / (crowdSize - 1) }
}

/** At this many busy cores, the one HTTP thread would be the limit. */
export const coresFed: Target = {
  description: 'Cores that the HTTP thread could keep busy',
  measure: (entries) => ({
    value: own('cpuMs')(entries).value / own('mainThreadMs')(entries).value,
  }),
  min: 16,
}
