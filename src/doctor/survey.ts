import { existsSync } from 'node:fs'
import { basename, resolve } from 'node:path'
import type { ServerConfig } from '../config/server-config.js'
import type { Candidate } from '../core/servable.js'
import { isS3Url } from '../formats/paths.js'
import type { Parts } from '../parts.js'
import type { Snapshot } from '../state/snapshot.js'
import type { Finding } from './finding.js'
import type { ModelTrial } from './model-trial.js'

/** What the checks of models and of workflows share. */
export interface Survey {
  readonly config: ServerConfig
  readonly snapshot: Snapshot
  readonly parts: Pick<Parts, 'intake' | 'modelSources' | 'workflowSources'>
  readonly trial: ModelTrial
}

export type Version = Pick<Candidate, 'name' | 'version'>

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

interface Source {
  readonly url: string
  readonly storedAs?: string | undefined
  readonly inWorkflow?: { readonly folder: string } | undefined
}

/** Opening it would download it. */
export function isRemote({ url, inWorkflow }: Source, store: string | undefined): boolean {
  if (url.includes('://')) return !/^file:/i.test(url)
  return isS3Url(store ?? '') && !existsSync(resolve(inWorkflow?.folder ?? '', url))
}

/** The API's download as a file of the store, so that opening it neither fetches nor deletes it. */
export function atHand<Order extends Source>(order: Order): Order {
  return { ...order, url: order.storedAs ?? order.url, storedAs: undefined }
}

/** The entries of a store that none of `sources` names. */
export function notAmong(sources: readonly Source[], store: string, names: string[]): string[] {
  const isNamed = (name: string): boolean =>
    sources.some(
      ({ url }) =>
        basename(url) === name &&
        [resolve(store, url), resolve(url.replace(/^file:\/\//, ''))].includes(
          resolve(store, name),
        ),
    )
  return names.filter((name) => !isNamed(name))
}
