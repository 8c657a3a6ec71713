// A deployment as it is stored, and as the API reports it.
import { isModelKey, type SettingsChange } from '../../base/core/model-settings.js'
import { redactUrl } from '../../base/formats/messages.js'
import type { VersionStanding } from '../traffic-service.js'
import type { ExampleSource, Spec } from './spec.js'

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

export type DeploymentReport = ReturnType<typeof reportOf>

/** `standing` is undefined if its version is gone, or is now another deployment's. */
export function reportOf(
  deployment: Deployment,
  standing: VersionStanding | undefined,
  runningMs = 0,
) {
  const { id, name, version, state, error, createdAt, finishedAt, stages, facts } = deployment
  const spec = state === 'running' ? redactSpec(deployment.spec) : deployment.spec
  const { status = 'torndown', version: _, ...traffic } = standing ?? {}
  return {
    id,
    name,
    version,
    status: state === 'succeeded' ? status : state,
    error,
    createdAt: new Date(createdAt).toISOString(),
    finishedAt: finishedAt && new Date(finishedAt).toISOString(),
    source: spec.source,
    commit: facts?.commit,
    architecture: facts?.architecture,
    parameters: facts?.parameters,
    archive: deployment.archive,
    settings: deployment.settings,
    hardware: deployment.hardware,
    stages: stages.map((it) =>
      it.state === 'running' ? { ...it, durationMs: it.durationMs + Math.round(runningMs) } : it,
    ),
    traffic: standing && traffic,
    spec,
  }
}

/** A spec as it may be shown and kept. A URL may hold a signature, and examples are users' data. */
export function redactSpec(spec: Spec): Spec {
  const { source, handler, extraFiles, config, samples, store, score } = spec
  return {
    ...spec,
    source: redactUrl(source),
    handler: handler && redactUrl(handler),
    extraFiles: extraFiles.map(redactUrl),
    config: config && redactConfig(config),
    samples: samples && redactExamples(samples),
    store: store && redactUrl(store),
    score: score && { ...score, data: redactExamples(score.data) },
  }
}

function redactExamples(source: ExampleSource): string {
  return typeof source === 'string' ? redactUrl(source) : `(${source.length} in the spec)`
}

/** What is not the server's own setting is the handler's, and any of that may be a password. */
function redactConfig(config: NonNullable<Spec['config']>): Spec['config'] {
  return Object.fromEntries(
    Object.entries(config).map(([key, value]) => [key, isModelKey(key) ? value : '(hidden)']),
  )
}
