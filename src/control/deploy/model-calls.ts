// Calls a model as a client would, with no protocol between.
import { isUtf8 } from 'node:buffer'
import { setMaxListeners } from 'node:events'
import { parseJsonOr } from '../../base/core/collections.js'
import { errorFrom, explain, ServeError } from '../../base/core/errors.js'
import {
  buffered,
  failureIn,
  type InferenceRequest,
  type Payload,
} from '../../base/core/inference.js'
import type { Servable } from '../../base/core/servable.js'
import { asBuffer, textOf } from '../../base/formats/body.js'
import type { Send } from '../../base/telemetry/load-test.js'
import type { Example } from './examples.js'
import { notFinite, problemIn } from './response-checks.js'

type CallResult = { readonly payload: Payload } | { readonly failure: string }

/** Rejects only if `signal` aborts. */
export function callModel(
  model: Servable,
  request: InferenceRequest,
  signal: AbortSignal,
): Promise<CallResult> {
  setMaxListeners(0, signal)
  return new Promise((resolve, reject) => {
    signal.throwIfAborted()
    const stop = (): void => {
      reject(signal.reason)
      cancel()
    }
    signal.addEventListener('abort', stop)
    const cancel = model.infer(
      { ...request, isCheck: true },
      buffered((ending) => {
        signal.removeEventListener('abort', stop)
        const failure = ending.kind === 'failed' ? ending.failure : failureIn(ending.payload)
        // A rejection comes at once, and a loop of them would keep the event loop from turning.
        if (failure !== undefined) setImmediate(resolve, { failure: explain(errorFrom(failure)) })
        else if (ending.kind === 'done') resolve({ payload: ending.payload })
      }),
    )
  })
}

async function requestOf({ origin, contentType, read }: Example): Promise<InferenceRequest> {
  const id = `deployment-${origin.replace(/[^!-~]/g, '_')}`
  return { id, headers: { 'content-type': contentType }, body: await read() }
}

/** A response with NaN is a failure too, unless the request had one to pass on. */
async function callAndCheck(
  model: Servable,
  request: InferenceRequest,
  signal: AbortSignal,
): Promise<CallResult> {
  const result = await callModel(model, request, signal)
  const problem = 'payload' in result ? problemIn(result.payload, true) : undefined
  const isPassedOn = (): boolean =>
    isUtf8(request.body) && notFinite.test(asBuffer(request.body).toString())
  return problem === undefined || isPassedOn() ? result : { failure: problem }
}

/** A failure is thrown, with `who` and the example's place. */
export async function runExample(
  model: Servable,
  example: Example,
  who: string,
  signal: AbortSignal,
): Promise<{ readonly text: string; readonly isUsable: boolean }> {
  const result = await callAndCheck(model, await requestOf(example), signal)
  if ('failure' in result)
    throw new ServeError('HANDLER_FAILED', `${who} failed on ${example.origin}`, result.failure)
  return { text: textOf(result.payload), isUsable: problemIn(result.payload, false) === undefined }
}

/** Sends the examples in turn. They are read first, so that the disk is not timed. */
export async function sendInTurn(
  model: Servable,
  examples: readonly Example[],
  signal: AbortSignal,
): Promise<Send> {
  const prepared: { origin: string; request: InferenceRequest }[] = []
  for (const it of examples) prepared.push({ origin: it.origin, request: await requestOf(it) })
  return async (index) => {
    const { origin, request } = prepared[index % prepared.length] as (typeof prepared)[number]
    const result = await callAndCheck(model, request, signal)
    return 'failure' in result ? `${origin}: ${result.failure}` : undefined
  }
}

export function parsedOrText(text: string): unknown {
  return parseJsonOr(text, text)
}
