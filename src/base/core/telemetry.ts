import type { MetricDefinition } from './observer.js'

/** Which of TorchServe's metrics are emitted, and under which labels. */
export interface MetricList {
  /** The last dimension of each is the host's name. */
  readonly server: readonly MetricDefinition[]
  /** Without `Hostname`, which is appended to each. */
  readonly model: readonly MetricDefinition[]
  /** Whether handlers' metrics that `model` lacks are taken too. */
  readonly detectsOthers: boolean
}

/** Where TorchServe's log files go. */
export interface LogFolders {
  readonly logs: string
  /** Undefined if metrics go to no file. */
  readonly metrics: string | undefined
}

/** A metric of the host, under TorchServe's name and in its unit. */
export interface HostReading {
  readonly name: string
  readonly value: number
  /** The values of its labels, without the host's name. */
  readonly dimensions: readonly string[]
  readonly hostname?: string | undefined
}

export interface HostSource {
  /** What it reads, for messages. */
  readonly subject: string
  /** Whether the operator wrote it, and so should hear of a metric that is not listed. */
  readonly isCustom?: boolean
  /** `signal` aborts when the server stops. */
  read(signal: AbortSignal, warn: (message: string) => void): Promise<readonly HostReading[]>
}

/** Why a metric cannot be in `/metrics`, where one bad name would fail the whole scrape. */
export function namingFault({ type, name, dimensions }: MetricDefinition): string | undefined {
  const rule = 'takes only letters, digits and _, and no digit first'
  if (!/^[a-z_:][\w:]*$/i.test(name)) return `in a name, Prometheus ${rule}`
  if (name.startsWith('ortserve_')) return "names that start with ortserve_ are the server's"
  for (const label of dimensions) {
    if (!/^[a-z_]\w*$/i.test(label)) return `in the label "${label}", Prometheus ${rule}`
    if (label.startsWith('__') || (label === 'le' && type === 'histogram'))
      return `Prometheus keeps the label "${label}" for itself`
  }
  return undefined
}

export interface TraceSettings {
  readonly url: string
  readonly protocol: 'http/protobuf' | 'http/json' | 'grpc'
  readonly isGzipped: boolean
  readonly timeoutMs: number | undefined
  /** From 0 to 1. */
  readonly sampledShare: number
  /** A client's own choice of whether to sample outranks the share. */
  readonly followsClient: boolean
  /** Whether `traceparent` is read and passed on. */
  readonly propagates: boolean
  /** Invalid variables that the exporter would read by itself. */
  readonly hiddenVariables: readonly string[]
  /** These two are options of the SDK, by its names. */
  readonly batching: Readonly<Record<string, number | undefined>>
  readonly spanLimits: Readonly<Record<string, number | undefined>>
}
