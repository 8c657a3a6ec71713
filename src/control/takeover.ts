import { randomUUID } from 'node:crypto'
import { basename } from 'node:path'
import type { ServerConfig } from '../base/config/server-config.js'
import type { FoundSnapshot, SavedModel } from '../base/config/torchserve-snapshot.js'
import type { Logger } from '../base/core/logger.js'
import { blankRecord, type ServingRecord, type VersionRecord } from '../storage/serving-record.js'
import type { Snapshot } from '../storage/snapshot/snapshot.js'
import { mapVersions } from './edits.js'
import type { ServingRecords } from './serving-records.js'
import type { Opened } from './start-list.js'

interface Version {
  readonly name: string
  readonly version: string
}

export interface Takeover {
  /** What our snapshot is to hold from now on. */
  readonly records: readonly ServingRecord[]
  readonly takenOver: string | undefined
  readonly logLines: readonly string[]
}

const among = (list: readonly Version[], { name, version }: Version): boolean =>
  list.some((it) => it.name === name && it.version === version)

/**
 * Moves the models of a snapshot in TorchServe's format into ours. That happens once for each file,
 * so a model that is unregistered afterwards stays away. `named` is what the operator names now.
 */
export function planTakeover(
  ours: Pick<Snapshot, 'all' | 'takenOver' | 'isNew'>,
  found: FoundSnapshot | undefined,
  named: readonly Version[],
): Takeover {
  if (found === undefined || basename(found.path) <= (ours.takenOver ?? ''))
    return { records: ours.all, takenOver: ours.takenOver, logLines: [] }
  const { path, isOwn } = found
  // Of a file that we wrote, our records lack only what was named at start, unless they were lost.
  const offered = found.models.filter((it) => !isOwn || ours.isNew || it.wasNamed)
  const unnamed = offered.filter((it) => !among(named, it))
  const left = unnamed.filter(({ wasNamed }) => wasNamed && named.length > 0)
  const taken = unnamed.filter((it) => !left.includes(it))
  const outdated: Version[] = []
  const fresh = taken.map(({ name }) => blankRecord({ kind: 'model', name }))
  const models = new Map(
    [...fresh, ...ours.all].filter(({ kind }) => kind === 'model').map((it) => [it.name, it]),
  )
  const records = [...models.values()].map((record): ServingRecord => {
    const { name } = record
    const added = taken.filter((it) => it.name === name)
    const kept = record.versions.filter(({ version, state, origin }) => {
      // TorchServe has run again, and its newer list replaces the one that was taken over before.
      const isOutdated =
        !isOwn && origin === 'snapshot' && state === 'live' && !among(offered, { name, version })
      if (isOutdated) outdated.push({ name, version })
      // What the API has registered is only hidden by one that an earlier start named.
      const isReplaced = state === 'live' && !(isOwn && origin === 'api')
      return !isOutdated && !(isReplaced && among(added, { name, version }))
    })
    const versions = [...kept, ...added.map(toVersion)]
    const defaultVersion = added.find(({ isDefault }) => isDefault)?.version
    const namedFirst = offered.filter((it) => it.name === name).map(({ version }) => version)
    return { ...record, versions, ...(defaultVersion && { defaultVersion, namedFirst }) }
  })
  const lists: [string, readonly Version[]][] = [
    [`Taking over from ${path}`, taken],
    [
      `Loaded as they are named now, and not as ${path} has them`,
      isOwn ? [] : offered.filter((it) => among(named, it)),
    ],
    [`Left out, since ${path} has them no more`, outdated],
    ['Left out, since this start names other models', left],
  ]
  const news = lists
    .filter(([, list]) => list.length > 0)
    .map(([text, list]) => `${text}: ${list.map((it) => `${it.name} ${it.version}`).join(', ')}.`)
  return {
    records: [...ours.all.filter(({ kind }) => kind !== 'model'), ...records],
    takenOver: basename(path),
    logLines: news,
  }
}

function toVersion({ version, marName, wasNamed, values }: SavedModel): VersionRecord {
  const source = { url: basename(marName), registration: {}, saved: values }
  const origin = wasNamed ? 'earlier-config' : 'snapshot'
  return { id: randomUUID(), version, origin, state: 'live', source, changes: [] }
}

/** Brings in TorchServe's snapshot, and drops what the API loaded from a named file that now holds another version. */
export async function takeOver(
  opened: readonly Opened[],
  options: {
    readonly config: ServerConfig
    readonly snapshot: Snapshot
    readonly records: ServingRecords
    readonly logger: Logger
  },
): Promise<void> {
  const { config, snapshot, records, logger } = options
  const models = opened.map(({ prepared }) => prepared)
  const plan = planTakeover(snapshot, config.foundSnapshot, models)
  for (const line of plan.logLines) logger.info(line)
  await snapshot.replace(() => plan.records, plan.takenOver)
  if (plan.logLines.length > 0) await records.refresh().catch(() => {})
  for (const { request, prepared } of opened) {
    const { name, version } = prepared
    const isOutdated = (it: VersionRecord): boolean =>
      it.origin === 'api' &&
      it.state === 'live' &&
      it.source.url === request.url &&
      !it.source.storedAs &&
      it.version !== version
    const named = { kind: 'model', name } as const
    if (records.get(named).versions.some(isOutdated))
      await records
        .edit(named, (record) => mapVersions(record, (it) => (isOutdated(it) ? [] : it)))
        .catch(() => {})
  }
}
