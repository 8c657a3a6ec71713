// The console's client of the management API, and the parts of its responses that it reads.

import { parseJsonOr } from '../../../base/core/collections.js'
import type { ErrorCode } from '../../../base/core/errors.js'
import type { HandlerDescription } from '../../../base/core/handler-description.js'
import type { WorkerRange } from '../../../base/core/model-settings.js'
import type { TensorMetadata } from '../../../base/core/tensor.js'

/** A failure in the server's own words, where it gave any. */
export class ApiError extends Error {
  constructor(
    message: string,
    readonly detail?: string,
    readonly code?: ErrorCode | 'UNREACHABLE',
    readonly status?: number,
  ) {
    super(message)
  }
}

export function toApiError(error: unknown): ApiError {
  if (error instanceof ApiError) return error
  return new ApiError(error instanceof Error ? error.message : String(error))
}

/** A template for a path, in which each value stays one segment or parameter. */
export function path(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent))
}

/** Rejects unless the status is a success. The path starts beside `console/`, whatever a proxy put before. */
export async function send(key: KeyName, route: string, init: RequestInit): Promise<Response> {
  const headers = new Headers(init.headers)
  const secret = readKey(key)
  if (secret) headers.set('authorization', `Bearer ${secret}`)
  const response = await fetch(`..${route}`, { ...init, headers, cache: 'no-store' }).catch(() => {
    throw new ApiError(
      'The server does not respond.',
      'Check that it runs and can be reached.',
      'UNREACHABLE',
    )
  })
  if (!response.ok) throw await errorOf(response)
  return response
}

export async function manage<Body>(method: string, route: string, json?: object): Promise<Body> {
  const content = json && {
    body: JSON.stringify(json),
    headers: { 'content-type': 'application/json' },
  }
  // A read that hangs would stop its poll for good.
  const signal = method === 'GET' ? AbortSignal.timeout(20_000) : undefined
  return (await send('management', route, { method, signal, ...content })).json()
}

export function get<Body>(route: string): Promise<Body> {
  return manage('GET', route)
}

/** From every page of one of TorchServe's lists. */
export async function getNames(list: 'models' | 'workflows'): Promise<string[]> {
  type Item = { modelName: string } | { workflowName: string }
  type Page = Record<typeof list, Item[]> & { nextPageToken?: string }
  const items: Item[] = []
  for (let token: string | undefined = '0'; token !== undefined; ) {
    const page: Page = await get(path`/${list}?next_page_token=${token}`)
    items.push(...page[list])
    token = page.nextPageToken
  }
  return items.map((it) => ('modelName' in it ? it.modelName : it.workflowName))
}

async function errorOf(response: Response): Promise<ApiError> {
  const { status, headers } = response
  const code = (headers.get('x-error-code') ?? undefined) as ErrorCode | undefined
  const text = await response.text()
  // A proxy or a Python handler may fail with any body.
  const { message, detail } = Object(parseJsonOr(text, null))
  if (typeof message === 'string')
    return new ApiError(message, typeof detail === 'string' ? detail : undefined, code, status)
  return new ApiError(`The server sent status ${status}.`, text.slice(0, 2000), code, status)
}

// In sessionStorage, a key goes with its tab.

export type KeyName = 'management' | 'inference'

export function readKey(name: KeyName): string | null {
  return sessionStorage.getItem(`ortserve.${name}`)
}

export function saveKey(name: KeyName, key: string): void {
  sessionStorage.setItem(`ortserve.${name}`, key.trim())
}

export function forgetKeys(): void {
  for (const name of ['management', 'inference']) sessionStorage.removeItem(`ortserve.${name}`)
}

/** A header can hold nothing else, and no key does. */
export const keyPattern = '\\s*[!-~]+\\s*'

export interface Worker {
  readonly id: string
  readonly state: string
  readonly startTime: string
  readonly executionProvider?: string
  readonly deviceId?: number
  readonly threads: number
  readonly memoryUsage: number
}

export interface Version extends WorkerRange {
  readonly modelName: string
  readonly modelVersion: string
  readonly modelUrl: string
  readonly handler: string
  readonly handlerInput?: HandlerDescription['input']
  readonly isolation: string
  readonly batchSize: number
  readonly maxBatchDelay: number
  readonly workers: readonly Worker[]
  readonly inputs?: readonly TensorMetadata[]
  readonly fault?: string
}

export interface VersionTraffic {
  readonly version: string
  readonly status: string
  readonly percent: number
  readonly battles: number
  readonly winRatio: number | null
  readonly rating: number | null
  readonly ratingInterval: readonly [number, number] | null
  readonly retired?: { readonly reason: string }
}

export interface Traffic {
  readonly model: string
  readonly versions: readonly VersionTraffic[]
}

export interface WorkflowNode extends Partial<WorkerRange> {
  readonly name: string
  readonly kind: 'model' | 'function' | 'shared'
  readonly parents: readonly string[]
  readonly modelName?: string
}

export interface Workflow extends WorkerRange {
  readonly workflowUrl: string
  readonly nodes: readonly WorkflowNode[]
}

export interface Step {
  readonly name: string
  readonly state: string
  readonly attempts: number
  readonly durationMs: number
}

export interface Job {
  readonly shortId: string
  readonly status: string
  readonly model?: string
  readonly workflow?: string
  readonly version?: string
  readonly createdAt: string
  readonly finishedAt?: string
  readonly nodes: readonly Step[]
}

type Latencies = Readonly<Partial<Record<'p50' | 'p90' | 'p99', number | null>>>

export interface Level {
  readonly concurrency: number
  readonly failed: number
  readonly throughput: number
  readonly latencyMs: Latencies
}

export interface RolloutStep {
  readonly kind: string
  readonly percent: number
  readonly requests: number
  readonly faults: number
  readonly latencyMs: Latencies
  readonly liveLatencyMs: Latencies
  readonly passed: boolean
}

export interface Stage extends Step {
  readonly summary?: string
  /** The profile has `levels`, and the rollout has `steps`. */
  readonly result?: { readonly levels?: readonly Level[]; readonly steps?: readonly RolloutStep[] }
}

export interface Deployment {
  readonly id: string
  readonly name: string
  readonly version: string
  readonly status: string
  readonly error?: string
  readonly createdAt: string
  readonly source: string
  readonly architecture?: string
  readonly parameters?: number
  readonly archive?: { readonly bytes: number }
  readonly stages: readonly Stage[]
  readonly traffic?: Omit<VersionTraffic, 'version' | 'status'>
}
