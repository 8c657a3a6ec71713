// What the server and a Python worker say to each other, in frames.

import { type Failure, failureOf, messageOf, ServeError } from '../../base/core/errors.js'
import type { InferenceRequest, Outcome, Payload, ResponseHead } from '../../base/core/inference.js'
import type { PythonSettings } from '../../base/core/python.js'
import type { BatchTiming } from '../../base/core/worker.js'
import { redactThrown } from '../../base/formats/messages.js'
import { asPlainJson } from '../../base/formats/open-inference/message.js'
import type { ChunkAck, IndexedOutcome, WorkerEvent, WorkerSpec } from './messages.js'
import { asBody, valueAsBytes } from './values.js'

/** Plain JSON would not tell 1 from 1.0, and would make every key a string. */
export type TypedValue =
  | string
  | boolean
  | null
  | readonly TypedValue[]
  | { readonly int: string }
  | { readonly float: string }
  | { readonly dict: readonly (readonly [TypedValue, TypedValue])[] }

/** All that a Python worker needs to load one model. */
export interface PythonSpec
  extends Pick<WorkerSpec, 'modelName' | 'modelDir' | 'decodeBodies' | 'maxResponseBytes'>,
    Pick<
      PythonSettings,
      'limitsImagePixels' | 'envelope' | 'variables' | 'sequenceHeaders' | 'metricDefinitions'
    > {
  /** As in a manifest: `MODULE[.py][:FUNCTION]`. */
  readonly handler: string
  /** Searched after the model's own. */
  readonly importFolders: readonly string[]
  readonly hasUninstalledRequirements: boolean
  readonly config: TypedValue
  readonly configFile: string | undefined
  /** For a model that has no manifest file. */
  readonly manifest: object | null
  readonly batchSize: number
  readonly gpuId: number | undefined
  readonly isContinuous: boolean
  readonly isAsync: boolean
}

/** Its bytes are those of its inputs, and then, if it has a `contentType`, its body. */
export interface PythonRequest extends Pick<InferenceRequest, 'id' | 'intent'> {
  readonly headers: Readonly<Record<string, string>>
  readonly inputs: readonly (readonly [name: string, length: number])[]
  readonly contentType: string | undefined
  readonly length: number
}

export interface PythonRun {
  readonly requests: readonly PythonRequest[]
  readonly threads: number
  readonly batchSize: number
}

/** The spec comes first, and then runs. Each chunk is acknowledged before the worker goes on. */
export type ToPython =
  | { readonly message: { readonly spec: PythonSpec } | ChunkAck; readonly blobs?: undefined }
  | { readonly message: PythonRun; readonly blobs: readonly Uint8Array[] }

export interface PythonPayload {
  readonly form: 'bytes' | 'text' | 'json'
  readonly length: number
  readonly head: ResponseHead
}

export type PythonOutcome = { readonly index: number } & (
  | { readonly payload: PythonPayload }
  | { readonly failure: Failure }
)

export type FromPython =
  | Extract<WorkerEvent, { kind: 'log' | 'metric' }>
  | { readonly kind: 'loaded'; readonly usesCores: boolean }
  | { readonly kind: 'error'; readonly message: string; readonly isMemory: boolean }
  | { readonly kind: 'chunk'; readonly index: number; readonly payload: PythonPayload }
  | { readonly kind: 'outcomes'; readonly outcomes: readonly PythonOutcome[] }
  | ({ readonly kind: 'ran'; readonly outcomes: readonly PythonOutcome[] } & BatchTiming)

// Requests as TorchServe gives them to Python, and the outcomes that come back.

type Input = readonly [name: string, bytes: Uint8Array]

/** Only the route says these. A client that could would change what its whole batch does. */
const controlHeaders = ['explain', 'describe', 'url_path']

/** Fails the request if it, or a parent's result, has no form that Python can take. */
export function packForPython(
  given: InferenceRequest,
): { sent: PythonRequest; blobs: Uint8Array[] } | Outcome {
  let request: InferenceRequest
  let inputs: Input[]
  try {
    request = given.protocol === undefined ? given : { ...given, ...asPlainJson(given) }
    inputs = inputsOf(request)
  } catch (error) {
    return { kind: 'failed', failure: unfit(error) }
  }
  const { id, intent, headers, body, node, inputs: named } = request
  const hasBody = named === undefined && !node?.parents.length
  const blobs = inputs.map(([, bytes]) => bytes)
  if (hasBody) blobs.push(body)
  const sent: PythonRequest = {
    id,
    intent,
    headers: headersOf(request),
    inputs: inputs.map(([name, bytes]) => [name, bytes.length]),
    contentType: hasBody ? String(headers['content-type'] ?? '') : undefined,
    length: blobs.reduce((sum, blob) => sum + blob.length, 0),
  }
  return { sent, blobs }
}

function unfit(error: unknown): Failure {
  if (error instanceof ServeError && error.code === 'BAD_REQUEST') return failureOf(error)
  const message = "A parent's result cannot be given to Python."
  return { code: 'HANDLER_FAILED', message, detail: messageOf(error) }
}

function inputsOf({ node, body, inputs, fields = {} }: InferenceRequest): Input[] {
  if (inputs !== undefined) return Object.entries(inputs)
  if (!node?.parents.length)
    return Object.entries(fields).flatMap(([name, given]) =>
      [given].flat().map((value): Input => [name, asBody(value)]),
    )
  const values: readonly Input[] = body.length > 0 ? [...node.values, ['body', body]] : node.values
  return values.map(([name, value]) => [name, valueAsBytes(value)])
}

function headersOf({
  headers,
  rawHeaders = [],
  intent,
  urlPath,
}: InferenceRequest): Record<string, string> {
  const spellings = new Map<string, string>()
  for (let at = 0; at < rawHeaders.length; at += 2) {
    const name = rawHeaders[at] as string
    spellings.set(name.toLowerCase(), name)
  }
  const given = Object.entries(headers)
    .filter(([name, value]) => value !== undefined && !controlHeaders.includes(name))
    .map(([name, value]) => [spellings.get(name) ?? name, String(value)])
  if (intent === 'describe') given.push(['describe', 'True'])
  if (urlPath !== undefined) {
    given.push(['explain', intent === 'explain' ? 'True' : 'False'], ['url_path', urlPath])
  }
  return Object.fromEntries(given)
}

const contentTypes = {
  bytes: 'application/octet-stream',
  text: 'text/plain; charset=utf-8',
  json: 'application/json',
}

export function payloadFrom({ form, head }: PythonPayload, data: Uint8Array): Payload {
  return { contentType: contentTypes[form], data, head }
}

export function outcomesFrom(outcomes: readonly PythonOutcome[], blob: Buffer): IndexedOutcome[] {
  let offset = 0
  return outcomes.map(({ index, ...ending }) => {
    if ('failure' in ending) {
      // Python has only null for what is absent.
      const detail = ending.failure.detail ?? undefined
      const failure = { ...ending.failure, detail: detail && redactThrown(detail) }
      return [index, { kind: 'failed', failure }]
    }
    const data = blob.subarray(offset, offset + ending.payload.length)
    offset += data.length
    return [index, { kind: 'done', payload: payloadFrom(ending.payload, data) }]
  })
}
