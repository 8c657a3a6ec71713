import { basename } from 'node:path'
import type { FoundSnapshot } from '../config/found-snapshot.js'
import type { SavedModel } from '../config/model-snapshot.js'
import type { Logger } from '../core/logger.js'
import type { Snapshot } from '../state/snapshot.js'
import type { ModelRecord } from '../state/snapshot-file.js'

interface Version {
  readonly name: string
  readonly version: string
}

export interface Takeover {
  /** What our snapshot is to hold from now on. */
  readonly models: ModelRecord[]
  readonly takenOver: string | undefined
  readonly news: readonly string[]
}

const isSame = (one: Version, other: Version): boolean =>
  one.name === other.name && one.version === other.version

const namesOf = (models: readonly Version[]): string =>
  models.map(({ name, version }) => `${name} ${version}`).join(', ')

/**
 * Moves the models of a snapshot in TorchServe's format into ours. That happens once for each file,
 * so a model that is unregistered afterwards stays away. `named` is what the operator names now.
 */
export function planTakeover(
  ours: Pick<Snapshot, 'models' | 'takenOver' | 'isNew'>,
  found: FoundSnapshot | undefined,
  named: readonly Version[],
): Takeover {
  const isUnread = found !== undefined && basename(found.path) > (ours.takenOver ?? '')
  // Of a file that we wrote, our snapshot lacks only what was named at start, unless it was lost.
  const offered = (isUnread ? found.models : []).filter(
    (model) => !found?.isOwn || ours.isNew || model.wasNamed,
  )
  const isNamed = (model: Version): boolean => named.some((it) => isSame(it, model))
  const added = offered.filter((it) => !isNamed(it)).map((it) => toRecord(it, offered))
  // TorchServe has run again, and its newer list replaces the one that was taken over before.
  const outdated = ours.models.filter(
    (record) =>
      isUnread && !found.isOwn && record.saved && !offered.some((it) => isSame(it, record)),
  )
  const kept = ours.models
    .filter((record) => !outdated.includes(record))
    .filter((record) => !added.some((it) => isSame(it, record)))
    .map((record) =>
      added.some((it) => it.name === record.name && it.defaultOver)
        ? { ...record, defaultOver: undefined }
        : record,
    )

  const isReplaced = ({ wasNamed }: ModelRecord): boolean => wasNamed === true && named.length > 0
  const all = [...kept, ...added]
  const taken = added.filter((it) => !isReplaced(it))
  const left = all.filter((it) => isReplaced(it) && !isNamed(it))
  const overruled = found?.isOwn ? [] : offered.filter(isNamed)
  const news = [
    taken.length > 0 && `Taking over from ${found?.path}: ${namesOf(taken)}.`,
    overruled.length > 0 &&
      `Loaded as they are named now, and not as ${found?.path} has them: ${namesOf(overruled)}.`,
    outdated.length > 0 && `Left out, since ${found?.path} has them no more: ${namesOf(outdated)}.`,
    left.length > 0 && `Left out, since this start names other models: ${namesOf(left)}.`,
  ]
  return {
    models: all.filter((it) => !isReplaced(it)),
    takenOver: isUnread ? basename(found.path) : ours.takenOver,
    news: news.filter((line) => line !== false),
  }
}

export async function takeOver(
  snapshot: Snapshot,
  found: FoundSnapshot | undefined,
  named: readonly Version[],
  logger: Logger,
): Promise<void> {
  const { news, ...contents } = planTakeover(snapshot, found, named)
  for (const line of news) logger.info(line)
  // A failure has been logged, and the write is tried again.
  await snapshot.edit((ours) => Object.assign(ours, contents)).catch(() => {})
}

function toRecord(model: SavedModel, all: readonly SavedModel[]): ModelRecord {
  const { name, version, marName, isDefault, wasNamed, values } = model
  const versions = all.filter((it) => it.name === name).map((it) => it.version)
  return {
    name,
    version,
    url: basename(marName),
    storedAs: undefined,
    handler: undefined,
    registration: {},
    change: {},
    defaultOver: isDefault ? versions : undefined,
    saved: values,
    wasNamed,
  }
}
