import type { Logger } from './logger.js'
import type { TensorInputs, TensorMetadata, Tensors } from './tensor.js'

type Awaitable<Value> = Value | Promise<Value>

export interface HandlerRequest<Body = unknown> {
  readonly id: string
  /** Parsed JSON, a string for `text/*`, else a Buffer. An integer beyond 2^53 is a BigInt. */
  readonly body: Body
  /** The body as it arrived. */
  readonly bytes: Buffer
  /** Form fields as strings, and files decoded by their own type. A repeated name has a list. */
  readonly fields: Readonly<Record<string, unknown>>
  /** Names are in lower case. */
  readonly headers: Readonly<Record<string, string | string[] | undefined>>
  /**
   * In a workflow, the nodes whose results this request holds: one parent's is the `body`, and
   * several parents' are in `fields`. Empty for a request that came over HTTP.
   */
  readonly parents: readonly string[]
  /** The inputs of an Open Inference request, by name. Undefined for any other request. */
  readonly tensors?: Tensors | undefined
  /** For `preprocess` to leave notes for `postprocess`. The handler itself is shared by a batch. */
  readonly state: Record<string, unknown>
}

/** `probability` is any other way to a value from 0 to 1, such as a mean of several softmaxes. */
export type Activation = 'softmax' | 'sigmoid' | 'log_softmax' | 'tanh' | 'probability'

/** The model's ONNX Runtime session. It takes and gives plain tensors. */
export interface Session {
  readonly inputNames: readonly string[]
  readonly outputNames: readonly string[]
  readonly inputMetadata: readonly TensorMetadata[]
  readonly outputMetadata: readonly TensorMetadata[]
  /** The ONNX file's `metadata_props`. */
  readonly metadata: Readonly<Record<string, string>>
  /** What the graph has already applied to an output. Undefined for logits. */
  activationOf(outputName: string): Activation | undefined
  run(inputs: TensorInputs, outputNames?: readonly string[]): Promise<Tensors>
}

type RecordMetric = (name: string, value?: number, labels?: Record<string, string>) => void

/** A handler's own metrics. They appear in `/metrics`, labelled with the model's name. */
export interface HandlerMetrics {
  readonly counter: RecordMetric
  readonly gauge: RecordMetric
  readonly histogram: RecordMetric
}

/** A model's outputs as a result: `{ outputs }` in JSON, and tensors between a workflow's nodes. */
export interface TensorResult {
  /** Nested lists, by output name. They are built when first read. */
  outputs: Record<string, unknown>
  readonly tensors: Tensors
  /** False once `outputs` has been read or the result added to, since the two may then differ. */
  readonly isUntouched: boolean
}

export interface HandlerContext {
  readonly modelName: string
  readonly modelVersion: string
  readonly modelDir: string
  /** All of `model-config.yaml`. */
  readonly config: Readonly<Record<string, unknown>>
  /** Undefined if the model has no ONNX file. */
  readonly session: Session | undefined
  /** The path of the file that `session` runs. */
  readonly modelFile: string | undefined
  /**
   * Opens another ONNX file, named relative to `modelFile`'s folder or else to `modelDir`. It runs
   * on the same provider and threads as `session`, and is shared and released as that is.
   */
  openSession(fileName: string): Promise<Session>
  /**
   * For long work in `handle`: starts `responseTimeout` anew. It is false once the server has heard
   * that nobody waits for this request, which takes a turn of the event loop after an earlier call.
   */
  keepAlive(request: HandlerRequest): boolean
  readonly logger: Logger
  readonly metrics: HandlerMetrics
  tensorResult(outputs: Tensors): TensorResult
}

export interface PaddedAxis {
  /** The axis whose length may differ between requests. Never 0, the batch axis. */
  readonly axis: number
  /** What an input is padded with, at the end of the axis. Default 0. */
  readonly value?: number
}

/** What a handler tells the server about its tensors. */
export interface Declaration {
  /**
   * By tensor name. The named inputs share one length and are padded to the longest in a run.
   * The named outputs are cut back to each request's own length.
   */
  readonly padding?: Readonly<Record<string, PaddedAxis>>
  /** The outputs that `postprocess` needs. Default: all. */
  readonly outputs?: readonly string[]
  /**
   * Two or more realistic, unlike inputs, for the warm-up and for the check that padding
   * leaves their results unchanged. Default: made up from the model's signature.
   */
  readonly samples?: readonly TensorInputs[]
  /** Why requests should not share a run, or a call of `handle`. `joinRequests: always` outranks it for a run. */
  readonly runsAlone?: string
  /** Shown by `GET /models/NAME`, as `handlerSettings`. */
  readonly settings?: Readonly<Record<string, unknown>>
}

/**
 * Either `preprocess` and `postprocess`, or `handle`. A result that is a string is sent as text,
 * bytes as bytes, an async iterable as a stream of such chunks, and anything else as JSON. An error
 * fails its own request, with its `statusCode` if that is 400 to 599.
 */
export interface Handler<Body = unknown> {
  /** Called once per worker, before anything else. */
  initialize?(context: HandlerContext): Awaitable<void>
  /** Called once per worker, after `initialize`. */
  declare?(context: HandlerContext): Awaitable<Declaration>
  /**
   * Turns one request into the model's inputs. Each item of a list is batched and postprocessed by
   * itself, and the response is the list of their results, or what `combineResults` makes of it.
   */
  preprocess?(
    request: HandlerRequest<Body>,
    context: HandlerContext,
  ): Awaitable<TensorInputs | readonly TensorInputs[]>
  /**
   * Turns this request's rows of the model's outputs into its result. The items of a list come in any
   * order and share `request.state`, so `index` says which this is. It is 0 if there is no list.
   */
  postprocess?(
    outputs: Tensors,
    request: HandlerRequest<Body>,
    context: HandlerContext,
    index?: number,
  ): unknown
  /** Makes the response from the results of a list's items, which are in the list's order. */
  combineResults?(
    results: unknown[],
    request: HandlerRequest<Body>,
    context: HandlerContext,
  ): unknown
  /** Takes the whole batch, and gives one result or error per request, in order. */
  handle?(
    requests: readonly HandlerRequest<Body>[],
    context: HandlerContext,
  ): Awaitable<readonly unknown[]>
  dispose?(context: HandlerContext): Awaitable<void>
}

/** A workflow's function node: an export of its handler file, named as the node is. */
export type NodeFunction<Body = unknown> = (
  request: HandlerRequest<Body>,
  context: HandlerContext,
) => unknown
