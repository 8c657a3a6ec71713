// What the benchmark needs to know of a server.
import { availableParallelism } from 'node:os'
import type { Fixture, Sample } from './fixtures.js'

export const cores = availableParallelism()

export interface Tuning {
  readonly workers: number
  /** The runtime's, in each worker. */
  readonly threads: number
  readonly batchSize: number
  readonly delayMs: number
  /** HTTP processes or threads, where the server has that choice. */
  readonly frontEnds?: number
  /** What runs the model, where the server has that choice. */
  readonly engine?: string
}

export type Precision = 'float32' | 'bf16' | 'int8'

/** `light` is for the tiny model with one client or none. */
export type Profile = 'tiny' | 'light' | 'compute' | 'resnet' | 'minilm' | 'workflow'

export interface Setup {
  readonly fixture: Fixture
  readonly tuning: Tuning
  /** Empty, and the server's working folder. */
  readonly folder: string
  readonly port: number
}

export interface Launch {
  readonly command: readonly string[]
  readonly env?: Readonly<Record<string, string>>
  /** Where to send the samples. */
  readonly path: string
  /** Anything that must be done over the network first. It is tried until it succeeds. */
  readonly register?: () => Promise<void>
}

export interface Payload {
  readonly headers: Readonly<Record<string, string>>
  readonly body: Buffer
}

export interface ServerAdapter {
  readonly name: string
  /** Installs the server, and gives its name and version as the report shows them. */
  install(): Promise<string>
  /** Where it is not float32. Such a server's responses are scored, and need not match PyTorch's. */
  readonly reducedPrecision?: Exclude<Precision, 'float32'>
  /** None for a server that runs with its defaults. */
  readonly tunings?: Readonly<Partial<Record<Profile, Tuning>>>
  /** Times --seconds, for a server whose code is compiled as it runs. */
  readonly warmUp?: number
  /** Writes the server's files. This is not timed. */
  prepare(setup: Setup): Promise<Launch>
  /** These two are for a server whose protocol is not ortserve's. */
  encode?(sample: Sample, fixture: Fixture): Payload
  decode?(response: unknown, fixture: Fixture): unknown
}

export const oneWorker: Tuning = { workers: 1, threads: 1, batchSize: 1, delayMs: 0 }
export const workerPerCore: Tuning = { ...oneWorker, workers: cores }
