export type ErrorCode =
  | 'BAD_REQUEST'
  | 'CANCELLED'
  | 'CLEANUP_TIMEOUT'
  | 'CONFLICT'
  | 'DEADLINE_EXCEEDED'
  | 'DEFAULT_VERSION_IN_USE'
  | 'DEPLOYMENT_NOT_FOUND'
  | 'DOWNLOAD_FAILED'
  | 'FILE_EXISTS'
  | 'FORBIDDEN'
  | 'HANDLER_FAILED'
  | 'INTERNAL'
  | 'INVALID_CONFIG'
  | 'INVALID_DAG'
  | 'INVALID_KEY'
  | 'INVALID_MODEL'
  | 'INVALID_WORKFLOW'
  | 'JOB_CANCELLED'
  | 'JOB_NOT_FOUND'
  | 'KEY_REUSED'
  | 'LOAD_FAILED'
  | 'METHOD_NOT_ALLOWED'
  | 'MODEL_NOT_FOUND'
  | 'NODE_FAILED'
  | 'NOT_SAVED'
  | 'OUT_OF_MEMORY'
  | 'REQUEST_TIMEOUT'
  | 'REQUEST_TOO_LARGE'
  | 'ROUTE_NOT_FOUND'
  | 'SETUP_FAILED'
  | 'UNAVAILABLE'
  | 'USAGE'
  | 'VERSION_NOT_FOUND'
  | 'WORKER_DIED'
  | 'WORKER_HUNG'
  | 'WORKFLOW_LOAD_FAILED'
  | 'WORKFLOW_NOT_FOUND'

/** An error as plain data. A thrown error loses its fields between threads; this does not. */
export interface Failure {
  readonly code: ErrorCode
  /** TorchServe's wording, where TorchServe has the same error. */
  readonly message: string
  /** The cause and the fix, where `message` hides them. */
  readonly detail?: string | undefined
  /** The HTTP status that a handler chose. */
  readonly status?: number | undefined
  /** For a refusal: when there should be room again. */
  readonly retryAfterMs?: number | undefined
  /** It failed several requests at once, and any of them may be the cause. */
  readonly isShared?: boolean | undefined
}

/** An expected failure: it is reported to the client or the operator without a stack trace. */
export class ServeError extends Error implements Failure {
  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly detail?: string | undefined,
  ) {
    super(message)
  }
}

/** The same work may succeed if it is tried again shortly. */
export class TransientError extends ServeError {}

export function errorFrom({ code, message, detail }: Failure): ServeError {
  return new ServeError(code, message, detail)
}

export function throwIf(failure: Failure | undefined): void {
  if (failure !== undefined) throw errorFrom(failure)
}

export function failureOf({ code, message, detail }: ServeError): Failure {
  return { code, message, detail, status: code === 'BAD_REQUEST' ? 400 : undefined }
}

/** In place of a text that may quote another client's input, or a secret of the operator's. */
export const causeIsLogged = "The server's log has the cause."

export const clientLeft: Failure = { code: 'CANCELLED', message: 'The client left.' }

export const serverStopping: Failure = { code: 'UNAVAILABLE', message: 'The server is stopping.' }

export const wrongMethod: Failure = {
  code: 'METHOD_NOT_ALLOWED',
  message: 'Requested method is not allowed, please refer to API document.',
}

export interface ResponseLimit {
  readonly maxBytes: number
  /** It holds the answers to a list, whose length the client chose. */
  readonly isList: boolean
}

export function responseTooLarge(
  bytes: number | string,
  { maxBytes, isList }: ResponseLimit,
): Failure {
  if (isList) {
    const message = `The answers are over job_queue_bytes (${maxBytes}). Send a shorter list.`
    return { code: 'REQUEST_TOO_LARGE', status: 413, message }
  }
  const message = `The answer has ${bytes} bytes, over max_response_size (${maxBytes}).`
  return { code: 'INTERNAL', message }
}

/** The worker was lost while it had this request, which may or may not be the cause. */
export function isWorkerCrash({ code }: Failure): boolean {
  return code === 'WORKER_DIED' || code === 'OUT_OF_MEMORY'
}

export type LossKind = 'crash' | 'hang' | 'memory'

/** Why a worker is gone, or has been given up. `message` is for the operator. */
export class WorkerLoss extends Error {
  /** For clients: without `quote`, the worker's own words, which may hold any client's data. */
  readonly summary: string

  constructor(
    readonly kind: LossKind,
    cause: string,
    quote?: string,
  ) {
    super(quote === undefined ? cause : `${cause}: ${quote}`)
    this.summary = quote === undefined ? cause : `${cause}. ${causeIsLogged}`
  }
}

export function workersFailed(
  name: string,
  version: string | undefined,
  cause: unknown,
): ServeError {
  const message = `Failed to start workers for model ${name} version: ${version ?? null}`
  const isMemory = cause instanceof WorkerLoss && cause.kind === 'memory'
  return new ServeError(isMemory ? 'OUT_OF_MEMORY' : 'LOAD_FAILED', message, explain(cause))
}

export function messageOf(error: unknown): string {
  if (typeof error !== 'object' || error === null) return String(error)
  return 'message' in error ? String(error.message) : Object.prototype.toString.call(error)
}

/** For a `catch`: throws a `ServeError` whose detail is what was caught, and then the `fix`. */
export function rethrowAs(code: ErrorCode, message: string, fix?: string) {
  return (error: unknown): never => {
    throw new ServeError(code, message, fix ? `${messageOf(error)}. ${fix}` : messageOf(error))
  }
}

/** The message and its detail as one text. */
export function fullMessage({ message, detail }: Pick<Failure, 'message' | 'detail'>): string {
  return detail === undefined ? message : `${message.replace(/\.$/, '')}. ${detail}`
}

/** Whatever was thrown, for logs and the terminal. */
export function explain(error: unknown): string {
  return error instanceof ServeError ? fullMessage(error) : messageOf(error)
}

/** The `code` of a Node system error, such as `ENOENT`. */
export function systemCodeOf(error: unknown): string | undefined {
  const code = error instanceof Error && 'code' in error ? error.code : undefined
  return typeof code === 'string' ? code : undefined
}

export const unknownPath: Failure = {
  code: 'ROUTE_NOT_FOUND',
  message: 'Requested resource is not found, please refer to API document.',
}
