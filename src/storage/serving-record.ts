// What should run. Each model and workflow has one record, which is stored as it stands here.

import type { Target } from '../base/core/inference.js'
import type { ModelValues, SettingsChange } from '../base/core/model-settings.js'

export type Kind = Target['kind']

export interface Named {
  readonly kind: Kind
  readonly name: string
}

/** What it takes to load a version again. */
export interface Source {
  readonly url: string
  /** Its download, in the store. That is deleted with the version. */
  readonly storedAs?: string | undefined
  readonly handler?: string | undefined
  /** The settings of a register call. Without them, it loads as a model named in the config does. */
  readonly registration?: ModelValues | undefined
  /** It gets workers as one named at start does, though the call names no count. */
  readonly startsWorkers?: boolean | undefined
  /** Settings that outrank the archive's own, as those in a snapshot of TorchServe's do. */
  readonly saved?: ModelValues | undefined
  /** For what a deployment has made, wherever that lies. The version outranks the archive's. */
  readonly deployed?: { readonly version: string; readonly sha256?: string | undefined } | undefined
}

/** What scale calls have set, on a model or on one node of a workflow. */
export interface Change {
  /** Empty for a model. */
  readonly node: string
  readonly settings: SettingsChange
  /** What the config said then. A setting that it now says otherwise is the config's again. */
  readonly base?: SettingsChange | undefined
  readonly staged?: StagedChange | undefined
}

/** A call that has not taken effect yet. Only the server that took it tries it. */
export interface StagedChange {
  readonly id: string
  readonly by: string
  readonly settings: SettingsChange
}

export const versionStates = ['staged', 'live', 'draining', 'removed'] as const

export interface VersionRecord {
  /** New at each registration. For what the config names, it is the same at each start. */
  readonly id: string
  /** A workflow's is `workflowVersion`. */
  readonly version: string
  /** `snapshot` is TorchServe's, and `earlier-config` is what a start before that snapshot named. */
  readonly origin: 'config' | 'api' | 'snapshot' | 'earlier-config'
  /**
   * It is `staged` until it has loaded, and `draining` until its accepted work is done. It stays as
   * `removed` only where the config or another replica's old copy would bring it back.
   */
  readonly state: (typeof versionStates)[number]
  readonly source: Source
  readonly changes: readonly Change[]
  readonly staging?: Staging | undefined
  /** It is draining, and has the jobs that named no version. */
  readonly wasDefault?: boolean | undefined
}

interface Staging {
  /** The server that is loading it. */
  readonly by: string
  /** Requests can reach it meanwhile, and wait. */
  readonly isListed: boolean
  /** The client is not waiting for the load, so a restart continues it. */
  readonly isAsync?: boolean
}

export interface ServingRecord extends Named {
  /** In order of arrival. Of two live ones with the same number, the later runs. */
  readonly versions: readonly VersionRecord[]
  readonly defaultVersion?: string | undefined
  /** Those that the config may name first without taking the default. */
  readonly namedFirst?: readonly string[] | undefined
  readonly traffic?: Traffic | undefined
}

export type Weights = readonly (readonly [version: string, weight: number])[]

export interface RetireRule {
  /** At least this share of runs never retires one of several equals. */
  readonly confidence: number
  /** Seconds for which a retired version stays loaded. */
  readonly tearDownAfter: number
}

interface Retirement {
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

export type Edit = (record: ServingRecord) => ServingRecord

/** Where the records are kept. */
export interface ServingRecordStore {
  /** As of the latest read or edit. A name that has none gets a blank one. */
  get(named: Named): ServingRecord
  readonly all: readonly ServingRecord[]
  /** Resolves once the change is durable. If it rejects, nothing has changed. */
  edit(named: Named, edit: Edit): Promise<void>
  /** Takes in what other replicas have changed. */
  refresh(): Promise<void>
}

/** In the record store that replicas share. */
export const servingCollection = 'serving'

export const workflowVersion = '1'

export function keyOf({ kind, name }: Named): string {
  return `${kind}/${name}`
}

export function blankRecord({ kind, name }: Named): ServingRecord {
  return { kind, name, versions: [] }
}

/** One for each number. */
export function liveVersions({ versions }: ServingRecord): VersionRecord[] {
  const live = versions.filter(({ state }) => state === 'live')
  return [...new Map(live.map((it) => [it.version, it])).values()]
}

/** For messages. */
export function titleOf({ kind, name }: Named, version: string): string {
  return kind === 'model' ? `model ${name} ${version}` : `workflow ${name}`
}
