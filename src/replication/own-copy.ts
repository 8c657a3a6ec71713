// The snapshot is a replica's own copy of the entries. A start goes by it, also while the database is away.
import { isDeepStrictEqual } from 'node:util'
import { type AnyRecord, type RegistrationEvent, versionOf } from '../service/registrations.js'
import type { Snapshot } from '../state/snapshot.js'
import {
  asStored,
  type Entry,
  keyOf,
  modelRecordsOf,
  type Part,
  partsOf,
  workflowRecordsOf,
} from './entries.js'

export async function copyToSnapshot(snapshot: Snapshot, entry: Entry): Promise<void> {
  const stays = (own: AnyRecord): boolean => {
    const part = own.name === entry.name ? partFor(entry, own) : undefined
    return part === undefined || (own.isDraining === true && part.record === undefined)
  }
  const saved = snapshot.edit((contents) => {
    if (entry.list === 'models')
      contents.models = [...contents.models.filter(stays), ...modelRecordsOf(entry)]
    else contents.workflows = [...contents.workflows.filter(stays), ...workflowRecordsOf(entry)]
  })
  // A failure has been logged, and the write is tried again.
  await saved.catch(() => {})
}

/** What a server registered before it joined the others, and that they have never heard of. */
export function unshared(snapshot: Snapshot, entries: readonly Entry[]): RegistrationEvent[] {
  const byKey = new Map(entries.map((entry) => [keyOf(entry), entry]))
  return (['models', 'workflows'] as const).flatMap((list) =>
    snapshot[list].flatMap((record) => {
      const event = { kind: 'added', list, name: record.name, record } as const
      const entry = byKey.get(keyOf(event))
      return record.isDraining || (entry && partFor(entry, record)) ? [] : [event]
    }),
  )
}

/** The registrations and removals that a start from this snapshot has put into effect. */
export function partsInSnapshot(snapshot: Snapshot, entry: Entry): Part[] {
  const own = snapshot[entry.list].filter((it) => it.name === entry.name && !it.isDraining)
  const originOf = (it: AnyRecord | undefined): unknown => it && asStored([it.url, it.registration])
  return partsOf(entry).filter(({ version, record }) =>
    isDeepStrictEqual(originOf(record), originOf(own.find((it) => versionOf(it) === version))),
  )
}

function partFor(entry: Entry, record: AnyRecord): Part | undefined {
  return partsOf(entry).find(({ version }) => version === versionOf(record))
}
