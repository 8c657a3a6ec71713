import { setImmediate as nextLoopTurn } from 'node:timers/promises'
import { ServeError, SharedError } from '../../base/core/errors.js'
import type {
  Declaration,
  Handler,
  HandlerContext,
  HandlerRequest,
  NodeFunction,
} from '../../base/core/handler.js'
import type { TensorInputs, Tensors } from '../../base/core/tensor.js'
import type { OnnxSession } from '../onnx/session.js'
import type { Outcomes, RunLimits, WorkerRequest, WorkerSpec } from '../wire/messages.js'
import { type Item, join, measure, planRuns, split } from './collate.js'
import type { ServerLink } from './link.js'
import { decodeRequest } from './request.js'
import { BatchResponses, isStream, statusOf } from './responses.js'
import { TensorRequest } from './tensor-request.js'
import { checkInputs } from './tensors.js'

export interface BatchSetting {
  readonly handleBatch: BatchHandler
  readonly session: OnnxSession | undefined
  readonly spec: WorkerSpec
  readonly link: ServerLink
}

/** Decodes the requests, runs the handler on those that it can read, and times it. */
export async function runBatch(
  requests: readonly WorkerRequest[],
  limits: RunLimits,
  { handleBatch, session, spec, link }: BatchSetting,
): Promise<Outcomes> {
  const startedAt = performance.now()
  const responses = new BatchResponses(link, requests, spec)
  const entries: BatchEntry[] = []
  await allAttempts(
    requests.map((arrived, index) =>
      attempt(
        () => decodeFor(responses, arrived, index, { spec, session }),
        (request) => entries.push({ index, request }),
        (error) => responses.fail(index, error),
      ),
    ),
  )
  entries.sort((one, other) => one.index - other.index)
  const decodedAt = performance.now()
  if (entries.length > 0) await handleBatch(entries, responses, limits)
  const outcomes = await responses.finish()
  const endedAt = performance.now()
  const model = session?.takeUse(startedAt)
  const timing = { handlerMs: endedAt - decodedAt, workerMs: endedAt - startedAt, model }
  return { kind: 'outcomes', outcomes, timing }
}

/** Decodes a request, and tells `responses` of the form that its response must have. */
export function decodeFor(
  responses: BatchResponses,
  given: WorkerRequest,
  index: number,
  { spec, session }: Pick<BatchSetting, 'spec' | 'session'>,
): HandlerRequest | Promise<HandlerRequest> {
  const arrived = withIntent(given, spec)
  if (arrived.protocol === undefined) return decodeRequest(arrived, spec)
  const request = new TensorRequest(arrived, {
    signature: spec.takesTensors ? session?.inputMetadata : undefined,
    parsesJson: spec.decodeBodies && !spec.isBuiltInHandler,
  })
  responses.setOptions(index, TensorRequest.responseOptionsOf(request))
  return request
}

/** As in TorchServe, a handler learns from a header that an explanation is wanted. */
function withIntent(request: WorkerRequest, { isBuiltInHandler }: WorkerSpec): WorkerRequest {
  if (request.intent !== 'explain') return request
  if (!isBuiltInHandler) return { ...request, headers: { ...request.headers, explain: 'True' } }
  const message = 'The built-in handlers for ONNX give no explanations. Use a handler of your own.'
  throw Object.assign(new Error(message), { statusCode: 501 })
}

interface RequestItem extends Item {
  readonly entry: BatchEntry
  /** Its position in the list that `preprocess` returned, or else 0. */
  readonly listIndex: number
  /** Takes what `postprocess` made of this item. */
  readonly accept: (result: unknown) => void
}

/** For a handler with `preprocess` and `postprocess`: the server joins, runs and splits. */
export function aroundModelRuns(
  handler: Handler,
  { context, withRequestId }: HandlerScope,
  session: OnnxSession,
  { padding = {}, outputs: outputNames }: Declaration,
  runCost: number,
): BatchHandler {
  function toItem(
    given: TensorInputs,
    entry: BatchEntry,
    listIndex: number,
    accept: RequestItem['accept'],
  ): RequestItem {
    const { inputs, rows, length, shapeKey } = measure(
      checkInputs(given, session.inputMetadata),
      padding,
    )
    return { inputs, rows, length, shapeKey, entry, listIndex, accept }
  }

  /** `combining` collects the calls of `combineResults` that the batch must wait for. */
  function toItems(
    prepared: unknown,
    entry: BatchEntry,
    responses: BatchResponses,
    combining: (Promise<void> | undefined)[],
  ): RequestItem[] {
    const respond = (result: unknown): void => responses.respond(entry.index, result)
    if (!Array.isArray(prepared)) return [toItem(prepared as TensorInputs, entry, 0, respond)]
    const results = new Array<unknown>(prepared.length)
    let missing = prepared.length
    const { request } = entry
    const finish = (): Promise<void> | undefined =>
      attempt(
        () =>
          withRequestId(request.id, () =>
            handler.combineResults ? handler.combineResults(results, request, context) : results,
          ),
        respond,
        (error) => responses.fail(entry.index, error),
      )
    if (missing === 0) combining.push(finish())
    return prepared.map((inputs: TensorInputs, position) =>
      toItem(inputs, entry, position, (result) => {
        if (result instanceof Error) throw result
        results[position] = result
        if (--missing === 0) combining.push(finish())
      }),
    )
  }

  async function runModel(items: readonly RequestItem[]): Promise<Tensors[] | undefined> {
    const [only] = items
    if (only !== undefined && items.length === 1) {
      return [await session.runChecked(only.inputs, outputNames)]
    }
    return split(await session.runChecked(join(items, padding), outputNames), items, padding)
  }

  /** A run that fails is halved until the items that fail it are alone. */
  async function runAndRespond(
    planned: readonly RequestItem[],
    responses: BatchResponses,
  ): Promise<void> {
    const items = planned.filter(({ entry }) => !responses.hasEnded(entry.index))
    const [first] = items
    if (first === undefined) return
    responses.reportProgress()
    const outputs = await runModel(items).catch((error: unknown) => {
      if (items.length === 1) responses.fail(first.entry.index, error)
      return undefined
    })
    if (outputs !== undefined) {
      await attemptEach(items, ({ entry: { index, request }, listIndex, accept }, position) =>
        attempt(
          () =>
            withRequestId(request.id, () =>
              handler.postprocess?.(outputs[position] ?? {}, request, context, listIndex),
            ),
          accept,
          (error) => responses.fail(index, error),
        ),
      )
    } else if (items.length > 1) {
      const half = Math.ceil(items.length / 2)
      await runAndRespond(items.slice(0, half), responses)
      await runAndRespond(items.slice(half), responses)
    }
  }

  return async (entries, responses, limits) => {
    const items: RequestItem[] = []
    const combining: (Promise<void> | undefined)[] = []
    await attemptEach(entries, (entry) =>
      attempt<unknown>(
        () => withRequestId(entry.request.id, () => handler.preprocess?.(entry.request, context)),
        (prepared) => {
          for (const item of toItems(prepared, entry, responses, combining)) items.push(item)
        },
        (error) => responses.fail(entry.index, error),
      ),
    )
    for (const run of planRuns(items, limits, runCost)) await runAndRespond(run, responses)
    if (combining.length > 0) await allAttempts(combining)
  }
}

/** For a handler with `handle`. */
export function wholeBatch(
  handler: Handler,
  { context, withRequestId }: HandlerScope,
): BatchHandler {
  return async (entries, responses) => {
    const requests = entries.map(({ request }) => request)
    const failAll = (error: unknown): void => {
      for (const { index } of entries) responses.fail(index, error)
    }
    let given: unknown
    try {
      const ids = requests.map(({ id }) => id).join(',')
      given = await withRequestId(ids, () => handler.handle?.(requests, context))
    } catch (error) {
      return failAll(entries.length > 1 ? new SharedError(error) : error)
    }
    if (!Array.isArray(given) || given.length !== entries.length)
      return failAll(wrongResults(given, entries.length))

    // One error in several places has failed them together, as a throw would.
    const failed = new Map<unknown, number[]>()
    const fail = (index: number, error: unknown): void =>
      void failed.set(error, [...(failed.get(error) ?? []), index])
    const results: readonly unknown[] = given
    await allAttempts(
      entries.map(({ index }, position) =>
        attempt(
          () => results[position],
          (result) => {
            if (result instanceof Error) fail(index, result)
            else if (isStream(result) && entries.length > 1)
              responses.respond(index, inBatch(result))
            else responses.respond(index, result)
          },
          (error) => fail(index, error),
        ),
      ),
    )
    for (const [error, indexes] of failed) {
      const shown = indexes.length > 1 ? new SharedError(error) : error
      for (const index of indexes) responses.fail(index, shown)
    }
  }
}

/** A batch's streams often draw on one run, so only an error with a status counts as one stream's own. */
async function* inBatch(chunks: AsyncIterable<unknown>): AsyncIterable<unknown> {
  try {
    yield* chunks
  } catch (error) {
    throw statusOf(error) ? error : new SharedError(error)
  }
}

/** With too few or too many results, nobody can tell whose each one is. */
function wrongResults(results: unknown, count: number): ServeError {
  const rule = 'handle() must return a list with one result per request'
  if (!Array.isArray(results)) {
    return new ServeError('HANDLER_FAILED', 'Invalid model predict output', `${rule}.`)
  }
  return new ServeError(
    'HANDLER_FAILED',
    'number of batch response mismatched',
    `${rule}; it returned ${results.length} for ${count}.`,
  )
}

/** For a workflow's function node: one call per request. */
export function perRequest(
  call: NodeFunction,
  { context, withRequestId }: HandlerScope,
): BatchHandler {
  return async (entries, responses) => {
    let unfinished = entries.length
    let flushDue: NodeJS.Immediate | undefined
    // Those that finish in one turn leave together, and none waits for a slow neighbour.
    const finished = (): void => {
      if (--unfinished === 0) return
      flushDue ??= setImmediate(() => {
        flushDue = undefined
        responses.flush()
      })
    }
    await attemptEach(entries, ({ index, request }) =>
      attempt(
        () => withRequestId(request.id, () => call(request, context)),
        (result) => {
          responses.respond(index, result)
          finished()
        },
        (error) => {
          responses.fail(index, error)
          finished()
        },
      ),
    )
    clearImmediate(flushDue)
  }
}

/** A decoded request, and its position in the batch. */
export interface BatchEntry {
  readonly index: number
  readonly request: HandlerRequest
}

/** Calls a handler in one of its forms, and gives every entry a response. */
export type BatchHandler = (
  entries: readonly BatchEntry[],
  responses: BatchResponses,
  limits: RunLimits,
) => Promise<void>

export interface HandlerScope {
  readonly context: HandlerContext
  /** Runs handler code so that what it logs carries this request id. */
  withRequestId<Result>(requestId: string, call: () => Result): Result
}

/**
 * Passes what `call` gives to `use`, and an error of either to `fail`. A value that is there at once
 * is used at once, before the handler can reuse its memory for the next request.
 */
export function attempt<Value>(
  call: () => Value | PromiseLike<Value>,
  use: (value: Value) => void,
  fail: (error: unknown) => void,
): Promise<void> | undefined {
  try {
    const value = call()
    if (isPromiseLike(value)) return Promise.resolve(value).then(use).catch(fail)
    use(value)
  } catch (error) {
    fail(error)
  }
  return undefined
}

function isPromiseLike<Value>(value: Value | PromiseLike<Value>): value is PromiseLike<Value> {
  return (
    typeof value === 'object' &&
    value !== null &&
    'then' in value &&
    typeof value.then === 'function'
  )
}

/** Waits for those attempts that did not finish at once. */
export function allAttempts(attempts: readonly (Promise<void> | undefined)[]): Promise<unknown> {
  return Promise.all(attempts.filter((pending) => pending !== undefined))
}

/**
 * Starts each attempt once the one before has finished, or is really waiting for something. So an
 * async handler that waits for nothing may reuse its memory too, and one that does I/O overlaps it.
 */
export async function attemptEach<Item>(
  items: readonly Item[],
  start: (item: Item, position: number) => Promise<void> | undefined,
): Promise<void> {
  const pending: Promise<void>[] = []
  let nextTurn: Promise<void> | undefined
  for (const [position, item] of items.entries()) {
    const started = start(item, position)
    if (started === undefined) continue
    pending.push(started)
    if (position === items.length - 1) break
    nextTurn ??= nextLoopTurn().then(() => {
      nextTurn = undefined
    })
    await Promise.race([started, nextTurn])
  }
  await Promise.all(pending)
}
