// Turns what version 0.1.0 stored into records.
import { createHash } from 'node:crypto'
import type { SettingsChange } from '../../base/core/model-settings.js'
import type { RecordStore } from '../record-store.js'
import {
  blankRecord,
  keyOf,
  noTraffic,
  type ServingRecord,
  type Source,
  type Traffic,
  type VersionRecord,
  workflowVersion,
} from '../serving-record.js'

type Changes = readonly (readonly [node: string, settings: SettingsChange])[]

interface Registration extends Source {
  readonly name: string
  readonly isDraining?: boolean
  readonly wasNamed?: boolean
}

export interface Snapshot1 {
  readonly models: readonly (Registration & {
    readonly version: string
    readonly change: SettingsChange
    readonly defaultOver?: readonly string[]
  })[]
  readonly workflows: readonly (Registration & { readonly changes: Changes })[]
}

/** With no `record`, it was named at start, or is gone. */
interface Part {
  readonly record?: Registration | undefined
  readonly isGone?: boolean
}

/** What replicas shared of one name. */
type SharedEntry = { readonly name: string } & (
  | {
      readonly list: 'models'
      readonly versions: readonly (Part & { version: string; change: SettingsChange })[]
      readonly chosen?: { readonly version: string; readonly over: readonly string[] } | undefined
    }
  | (Part & { readonly list: 'workflows'; readonly changes: Changes })
)

export function fromSnapshot({ models, workflows }: Snapshot1): ServingRecord[] {
  const ofModels = [...new Set(models.map(({ name }) => name))].map((name): SharedEntry => {
    const own = models.filter((it) => it.name === name)
    const chosen = own.find((it) => it.defaultOver)
    return {
      list: 'models',
      name,
      versions: own.map((record) => ({ ...record, record })),
      chosen: chosen?.defaultOver && { version: chosen.version, over: chosen.defaultOver },
    }
  })
  const ofWorkflows = workflows.map((record) => ({ ...record, list: 'workflows' as const, record }))
  return [...ofModels, ...ofWorkflows].map(toRecord)
}

/** Adds what the record store held: each model's traffic, and the registrations that replicas shared. */
export async function withFormat1Records(
  records: readonly ServingRecord[],
  store: RecordStore,
): Promise<ServingRecord[]> {
  const shared = (await store.list<SharedEntry>('registrations')).map(toRecord)
  const byKey = new Map([...records, ...shared].map((it) => [keyOf(it), it]))
  for (const stored of await store.list<Partial<Traffic> & { model: string }>('traffic')) {
    const { model: name, weights, stickyHeader, retire, retired = noTraffic.retired } = stored
    const named = { kind: 'model', name } as const
    const record = byKey.get(keyOf(named)) ?? blankRecord(named)
    if (weights !== undefined)
      byKey.set(keyOf(named), { ...record, traffic: { weights, stickyHeader, retire, retired } })
  }
  return [...byKey.values()]
}

function toRecord(entry: SharedEntry): ServingRecord {
  const { name } = entry
  if (entry.list === 'workflows')
    return { kind: 'workflow', name, versions: [toVersion(entry, workflowVersion, entry.changes)] }
  const { version: defaultVersion, over: namedFirst } = entry.chosen ?? {}
  const versions = entry.versions.map((part, at) => {
    const it = toVersion(part, part.version, [['', part.change]])
    const wasDefault = defaultVersion === undefined ? at === 0 : defaultVersion === it.version
    return it.state === 'draining' ? { ...it, wasDefault } : it
  })
  return { kind: 'model', name, versions, defaultVersion, namedFirst }
}

function toVersion({ record, isGone }: Part, version: string, changes: Changes): VersionRecord {
  const { url = '', storedAs, handler, registration, startsWorkers, saved, deployed } = record ?? {}
  const source = { url, storedAs, handler, registration, startsWorkers, saved, deployed }
  const registered = record?.wasNamed ? 'earlier-config' : saved ? 'snapshot' : 'api'
  const text = JSON.stringify([record?.name, version, source])
  return {
    // The same on each replica, and at each attempt.
    id: createHash('sha256').update(text).digest('hex').slice(0, 24),
    version,
    origin: (record ?? isGone) ? registered : 'config',
    state: isGone ? 'removed' : record?.isDraining ? 'draining' : 'live',
    source,
    changes: changes.map(([node, settings]) => ({ node, settings })),
  }
}
