import type { SettingsChange } from '../../base/core/model-settings.js'
import type { Spec } from './spec.js'

export const stageNames = [
  'fetch',
  'quantize',
  'store',
  'load',
  'stress',
  'profile',
  'score',
  'rollout',
] as const

export type StageName = (typeof stageNames)[number]

export interface StageRecord {
  readonly name: StageName
  state: 'pending' | 'running' | 'succeeded' | 'skipped' | 'failed' | 'cancelled'
  attempts: number
  durationMs: number
  /** What it is doing, or what came of it, in a line. */
  summary?: string | undefined
  /** Its figures. A stage that fails keeps those that it had. */
  result?: object | undefined
}

/** What an archive holds. */
export interface ModelFacts {
  readonly architecture: string | undefined
  /** Before quantizing. Undefined for weights that are not ONNX. */
  readonly parameters: number | undefined
  readonly commit: string | undefined
  readonly quantization?: Quantization | undefined
}

export interface Quantization {
  readonly mode: string
  readonly bytesBefore: number
  readonly bytesAfter: number
  readonly samples: number
  readonly meanDifference: number
  readonly maxDifference: number
}

export interface StoredArchive {
  /** A path, or an `s3://` URL. */
  readonly url: string
  readonly sha256: string
  readonly bytes: number
}

/** One deployment, as it is stored. Times are in milliseconds since 1970. */
export interface Deployment {
  readonly id: string
  readonly name: string
  readonly version: string
  /** Once it is over, with no secrets and no examples. */
  spec: Spec
  readonly specDigest: string
  state: 'running' | 'succeeded' | 'failed' | 'cancelled'
  error?: string | undefined
  readonly createdAt: number
  finishedAt?: number | undefined
  readonly stages: readonly StageRecord[]
  /** How often the server has died under it since a stage last ended. */
  interruptions: number
  /** A digest of all that goes into the archive. */
  recipe?: string | undefined
  facts?: ModelFacts | undefined
  archive?: StoredArchive | undefined
  /** What the profile found, if the spec asks to apply it. */
  change?: SettingsChange | undefined
  settings?: object | undefined
  hardware?: object | undefined
  /** It has passed every check, so it can no longer be cancelled. */
  isPromoting?: boolean | undefined
}
