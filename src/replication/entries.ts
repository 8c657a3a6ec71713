// What replicas know of each model and workflow. Each is one record of the ledger.
import type { Address } from '../core/ledger.js'
import type { SettingsChange } from '../core/model-settings.js'
import { withDefined } from '../core/records.js'
import type { AnyRecord, RegistrationEvent } from '../service/registrations.js'
import type { ModelRecord, WorkflowRecord } from '../state/snapshot-file.js'

export interface Registered<Record> {
  /** New at each registration and removal. Undefined for what was named at start, and has only been changed. */
  readonly stamp?: string | undefined
  /** Undefined if it is gone, or was named at start. */
  readonly record?: Record | undefined
  readonly isGone?: boolean | undefined
}

export interface VersionEntry extends Registered<ModelRecord> {
  readonly version: string
  readonly change: SettingsChange
}

export interface ModelEntry {
  readonly list: 'models'
  readonly name: string
  /** In order of registration. */
  readonly versions: readonly VersionEntry[]
  readonly chosen?: { readonly version: string; readonly over: readonly string[] } | undefined
}

export interface WorkflowEntry extends Registered<WorkflowRecord> {
  readonly list: 'workflows'
  readonly name: string
  readonly changes: WorkflowRecord['changes']
}

export type Entry = ModelEntry | WorkflowEntry

/** A registration or a removal: of a model's version, or of a workflow, which has none. */
export interface Part extends Registered<AnyRecord> {
  readonly version?: string
}

export const entryShelf = 'registrations'

export function keyOf({ list, name }: Pick<Entry, 'list' | 'name'>): string {
  return `${list}/${name}`
}

export function entryAddress(of: Pick<Entry, 'list' | 'name'>): Address<Entry> {
  return { shelf: entryShelf, key: keyOf(of) }
}

export function blankEntry({ list, name }: Pick<Entry, 'list' | 'name'>): Entry {
  return list === 'models' ? { list, name, versions: [] } : { list, name, changes: [] }
}

export function partsOf(entry: Entry): Part[] {
  const parts: readonly Part[] = entry.list === 'models' ? entry.versions : [entry]
  return parts.filter(({ stamp }) => stamp !== undefined)
}

/** JSON drops what is undefined, so the ledger's copy would differ from any other. */
export function asStored<Value>(value: Value): Value {
  return JSON.parse(JSON.stringify(value))
}

/** Applying an event twice, with the same stamp, is as applying it once. */
export function withEvent(entry: Entry, event: RegistrationEvent, stamp: string): Entry {
  return entry.list === 'models'
    ? modelWith(entry, event, stamp)
    : workflowWith(entry, event, stamp)
}

function modelWith(entry: ModelEntry, event: RegistrationEvent, stamp: string): ModelEntry {
  const { versions, chosen } = entry
  const replace = (next: VersionEntry): ModelEntry => ({
    ...entry,
    versions: [...versions.filter(({ version }) => version !== next.version), next],
  })
  const chosenUnless = (version: string): ModelEntry['chosen'] =>
    chosen?.version === version ? undefined : chosen
  if (event.kind === 'added' && 'version' in event.record) {
    const { record } = event
    const { version, defaultOver: over } = record
    return {
      ...replace({ version, stamp, record, change: record.change }),
      chosen: over ? { version, over } : chosenUnless(version),
    }
  }
  if (event.kind === 'removed' && event.version !== undefined) {
    const { version } = event
    return {
      ...replace({ version, stamp, isGone: true, change: {} }),
      chosen: chosenUnless(version),
    }
  }
  if (event.kind === 'chosen')
    return { ...entry, chosen: { version: event.version, over: event.over } }
  if (event.kind !== 'changed') return entry
  const earlier = versions.find(({ version }) => version === event.part) ?? {
    version: event.part,
    change: {},
  }
  const next = { ...earlier, change: withDefined(earlier.change, event.change) }
  return versions.includes(earlier)
    ? { ...entry, versions: versions.map((it) => (it === earlier ? next : it)) }
    : replace(next)
}

function workflowWith(
  entry: WorkflowEntry,
  event: RegistrationEvent,
  stamp: string,
): WorkflowEntry {
  const { list, name, changes } = entry
  if (event.kind === 'added' && 'changes' in event.record)
    return { list, name, stamp, record: event.record, changes: event.record.changes }
  if (event.kind === 'removed') return { list, name, stamp, isGone: true, changes: [] }
  if (event.kind !== 'changed') return entry
  const byNode = new Map(changes)
  return {
    ...entry,
    changes: [...byNode.set(event.part, withDefined(byNode.get(event.part) ?? {}, event.change))],
  }
}

/** As the snapshot keeps them. */
export function modelRecordsOf({ versions, chosen }: ModelEntry): ModelRecord[] {
  return versions.flatMap(({ record, version, change }) =>
    record
      ? { ...record, change, defaultOver: chosen?.version === version ? chosen.over : undefined }
      : [],
  )
}

export function workflowRecordsOf({ record, changes }: WorkflowEntry): WorkflowRecord[] {
  return record ? [{ ...record, changes: structuredClone(changes) }] : []
}
