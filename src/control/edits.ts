// The changes that management calls make to a record.
import { isDeepStrictEqual } from 'node:util'
import { withDefined } from '../base/core/collections.js'
import { ServeError } from '../base/core/errors.js'
import type { SettingsChange } from '../base/core/model-settings.js'
import { redactUrl } from '../base/formats/messages.js'
import { modelNotFound, versionNotFound, workflowNotFound } from '../serving/registry.js'
import {
  type Change,
  liveVersions,
  noTraffic,
  type ServingRecord,
  type Traffic,
  type VersionRecord,
} from '../storage/serving-record.js'

/** What clients see: the live versions, and those that were registered in the open and are loading. */
export function listedVersions(record: ServingRecord): VersionRecord[] {
  const live = liveVersions(record)
  return record.versions.filter((it) =>
    it.state === 'staged' ? it.staging?.isListed : live.includes(it),
  )
}

/** Every edit ends here, so the default and the weights never name a version that has gone. */
export function normalize(record: ServingRecord): ServingRecord {
  const listed = listedVersions(record).map(({ version }) => version)
  const defaultVersion = listed.find((it) => it === record.defaultVersion) ?? listed[0]
  const { weights, retired, ...rules } = record.traffic ?? noTraffic
  const kept = weights.filter(([version]) => listed.includes(version))
  const traffic: Traffic = {
    ...rules,
    weights: kept.some(([, weight]) => weight > 0) ? kept : [],
    retired: retired.map((it) =>
      listed.includes(it.version) ? it : { ...it, tearDownAt: undefined },
    ),
  }
  const isUsed = traffic.weights.length + retired.length > 0 || (rules.stickyHeader ?? rules.retire)
  return { ...record, defaultVersion, traffic: isUsed ? traffic : undefined }
}

/** `change` gives each version's successors: none drops it. */
export function mapVersions(
  record: ServingRecord,
  change: (version: VersionRecord) => VersionRecord | readonly VersionRecord[],
): ServingRecord {
  return { ...record, versions: record.versions.flatMap(change) }
}

/** Without a number, the default version. Throws if there is none. */
export function findListed(record: ServingRecord, version: string | undefined): VersionRecord {
  const listed = listedVersions(record)
  const found = listed.find((it) => it.version === (version ?? record.defaultVersion))
  if (found !== undefined) return found
  if (record.kind === 'workflow') throw workflowNotFound(record.name)
  throw listed.length === 0
    ? modelNotFound(record.name)
    : versionNotFound(record.name, version ?? '')
}

export function alreadyRegistered(
  { kind, name }: ServingRecord,
  version: string,
  detail?: string,
): ServeError {
  if (kind === 'model') {
    const message = `Model version ${version} is already registered for model ${name}`
    return new ServeError('CONFLICT', message, detail)
  }
  const fix = 'To replace it under load, add replace=true.'
  return new ServeError('CONFLICT', `Workflow ${name} is already registered.`, detail ?? fix)
}

export function withAsync(record: ServingRecord, id: string): ServingRecord {
  return mapVersions(record, (it) =>
    it.id === id && it.staging ? { ...it, staging: { ...it.staging, isAsync: true } } : it,
  )
}

/** Makes staged versions live. Each takes the place of any other with its number. */
export function withLive(record: ServingRecord, ids: readonly string[]): ServingRecord {
  const loaded = record.versions.filter(
    ({ id, state }) => ids.includes(id) && state !== 'draining' && state !== 'removed',
  )
  if (loaded.length < ids.length)
    throw new ServeError('UNAVAILABLE', `${record.name} was unregistered while it loaded.`)
  return mapVersions(record, (it) => {
    if (loaded.includes(it)) return { ...it, state: 'live', staging: undefined }
    const isReplaced = it.state === 'live' && loaded.some(({ version }) => version === it.version)
    return isReplaced ? { ...it, state: 'draining' } : it
  })
}

export function withoutVersions(record: ServingRecord, numbers: readonly string[]): ServingRecord {
  return mapVersions(record, (it) => {
    const { version, state, staging } = it
    const mayGo =
      state === 'live' || staging?.isListed || (state === 'staged' && record.kind === 'workflow')
    if (!mayGo || !numbers.includes(version)) return it
    const wasDefault = version === record.defaultVersion
    return { ...it, state: 'draining', staging: undefined, wasDefault }
  })
}

/** Only what tells it from others stays, and only until the next of its kind. */
export function withRemoved(record: ServingRecord, id: string): ServingRecord {
  const gone = record.versions.find((it) => it.id === id)
  if (gone === undefined || gone.state === 'live') return record
  const { version, origin, staging } = gone
  const source = { url: redactUrl(gone.source.url), storedAs: gone.source.storedAs }
  const isOutdated = (it: VersionRecord): boolean =>
    it.state === 'removed' &&
    it.origin !== 'config' &&
    it.version === version &&
    it.source.url === source.url
  return mapVersions(record, (it) => {
    if (it === gone) return { id, version, origin, state: 'removed', source, changes: [], staging }
    return isOutdated(it) ? [] : it
  })
}

/** As in TorchServe, the default takes all the traffic, so any weights go. */
export function withDefault(record: ServingRecord, version: string): ServingRecord {
  return { ...withTraffic(record, { weights: [] }), defaultVersion: version }
}

/** A version that is given a weight is no longer retired. `false` removes a setting. */
export function withTraffic(
  record: ServingRecord,
  request: {
    readonly [Key in 'weights' | 'stickyHeader' | 'retire']?:
      | Traffic[Key]
      | (Key extends 'weights' ? never : false)
      | undefined
  },
): ServingRecord {
  const { weights, stickyHeader, retire, retired } = record.traffic ?? noTraffic
  const hasWeight = (version: string): boolean =>
    request.weights?.some(([other, weight]) => other === version && weight > 0) ?? false
  const traffic = {
    weights: request.weights ?? weights,
    stickyHeader: (request.stickyHeader ?? stickyHeader) || undefined,
    retire: (request.retire ?? retire) || undefined,
    retired: retired.filter(({ version }) => !hasWeight(version)),
  }
  return { ...record, traffic }
}

export function withChange(
  record: ServingRecord,
  id: string,
  node: string,
  edit: (change: Change) => Change,
): ServingRecord {
  return mapVersions(record, (it) => {
    if (it.id !== id || it.state === 'removed') return it
    const change = edit(changeOf(it, node))
    const others = it.changes.filter((other) => other.node !== node)
    const isEmpty = change.staged === undefined && Object.keys(change.settings).length === 0
    return { ...it, changes: isEmpty ? others : [...others, change] }
  })
}

export function changeOf({ changes }: VersionRecord, node: string): Change {
  return changes.find((it) => it.node === node) ?? { node, settings: {} }
}

/** The settings of a change that the operator has not edited since. `base` is what the config says now. */
export function settingsInForce(change: Change, base: SettingsChange): SettingsChange {
  const keys = Object.keys(change.settings) as (keyof SettingsChange)[]
  const kept = keys.filter((key) => isDeepStrictEqual((change.base ?? base)[key], base[key]))
  return withDefined({}, Object.fromEntries(kept.map((key) => [key, change.settings[key]])))
}
