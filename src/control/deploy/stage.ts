// The contract between the pipeline and its stages.

import type { Interpreter } from '../../artifacts/convert/python-tools.js'
import type { Clock } from '../../base/core/clock.js'
import { ServeError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { FileSources, ModelSources } from '../../base/core/model-package.js'
import type { MachineLimits } from '../../base/system/limits.js'
import type { Registry } from '../../serving/registry.js'
import type { Router } from '../../serving/traffic/router.js'
import type { Named } from '../../storage/serving-record.js'
import type { ManagementService } from '../management-service.js'
import type { Reconciler } from '../reconciler.js'
import type { Registrar } from '../registrar.js'
import type { ServingRecords } from '../serving-records.js'
import type { TrafficService } from '../traffic-service.js'
import type { Examples } from './examples.js'
import type { Deployment, StageRecord } from './record.js'
import type { StagedVersion } from './staged-version.js'

/** The parts of the server that deployments work with. */
export interface DeployDependencies {
  readonly sources: ModelSources
  readonly files: FileSources
  readonly records: ServingRecords
  readonly reconciler: Reconciler
  readonly registry: Registry
  readonly registrar: Registrar
  readonly management: ManagementService
  readonly traffic: TrafficService
  readonly router: Router
  readonly python: Interpreter
  readonly machine: MachineLimits
  readonly clock: Clock
  /** Where archives go if a spec names no store. */
  readonly defaultStore: string
  /** Each unfinished deployment has a folder in it. */
  readonly workFolder: string
  loggerFor(named: Named, version: string): Logger
}

export interface StageContext extends DeployDependencies {
  readonly deployment: Deployment
  /** A stage writes its `summary` and `result` as it goes. */
  readonly stage: StageRecord
  readonly staged: StagedVersion
  /** Unpacked archives: the model as it was fetched, and quantized. */
  readonly folders: Readonly<Record<'root' | 'fetched' | 'quantized', string>>
  readonly store: string
  readonly signal: AbortSignal
  examples(kind: 'samples' | 'data'): Promise<Examples['all'] | undefined>
  save(): Promise<void>
}

/** It can be run again from its start. It resolves with its summary, or with why it does not apply. */
export type Stage = (context: StageContext) => Promise<string | { readonly skipped: string }>

/** The version has not met a limit of the spec. */
export function rejection(reason: string): ServeError {
  return new ServeError('INVALID_MODEL', reason)
}
