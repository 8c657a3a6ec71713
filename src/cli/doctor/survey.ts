import { existsSync } from 'node:fs'
import { basename, resolve } from 'node:path'
import type { ServerConfig } from '../../base/config/server-config.js'
import type { SettingsChange } from '../../base/core/model-settings.js'
import type { PreparedModel } from '../../base/core/servable.js'
import { isS3Url } from '../../base/formats/paths.js'
import type { Services } from '../../services.js'
import {
  type Kind,
  liveVersions,
  type ServingRecord,
  type Source,
} from '../../storage/serving-record.js'
import type { Snapshot } from '../../storage/snapshot/snapshot.js'
import type { Finding } from './finding.js'
import type { ModelTrial } from './model-trial.js'

/** What the checks of models and of workflows share. */
export interface Survey {
  readonly config: ServerConfig
  readonly snapshot: Snapshot
  readonly parts: Pick<Services, 'intake' | 'modelSources' | 'workflowSources'>
  readonly trial: ModelTrial
}

export type Version = Pick<PreparedModel, 'name' | 'version'>

/** When an archive loads, and how bad it is if it cannot. */
export interface Fate {
  readonly when: string
  readonly ifBroken: Finding['status']
}

export const fates = {
  named: { when: 'loads at start', ifBroken: 'fail' },
  restored: { when: 'is restored at start', ifBroken: 'warn' },
  stored: { when: 'waits for a register call', ifBroken: 'warn' },
} as const satisfies Record<string, Fate>

interface Place {
  readonly url: string
  readonly inWorkflow?: { readonly folder: string } | undefined
}

/** Opening it would download it. */
export function isRemote({ url, inWorkflow }: Place, store: string | undefined): boolean {
  if (url.includes('://')) return !/^file:/i.test(url)
  return isS3Url(store ?? '') && !existsSync(resolve(inWorkflow?.folder ?? '', url))
}

/** What a start restores. The API's download is named as a file of the store, so that it is neither fetched nor deleted. */
export function storedIn(
  records: readonly ServingRecord[],
  kind: Kind,
): (Source & { name: string; change: SettingsChange })[] {
  return records.flatMap((record) =>
    (record.kind === kind ? liveVersions(record) : [])
      .filter(({ origin }) => origin !== 'config')
      .map(({ source: { storedAs, ...source }, changes }) => ({
        ...source,
        url: storedAs ?? source.url,
        name: record.name,
        change: changes[0]?.settings ?? {},
      })),
  )
}

/** The entries of a store that none of `sources` names. */
export function notAmong(sources: readonly Place[], store: string, names: string[]): string[] {
  const isAt = (url: string, name: string): boolean =>
    basename(url) === name &&
    [resolve(store, url), resolve(url.replace(/^file:\/\//, ''))].includes(resolve(store, name))
  return names.filter((name) => !sources.some(({ url }) => isAt(url, name)))
}
