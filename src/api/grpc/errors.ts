// How errors are sent over gRPC: their status codes, and TorchServe's wording of them.

import { type ErrorCode, type Failure, fullMessage, isUnavailable } from '../../base/core/errors.js'
import { httpErrors } from '../http/errors.js'

/** The library has these too, but is not loaded until a client comes. */
export const codes = {
  OK: 0,
  CANCELLED: 1,
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  NOT_FOUND: 5,
  PERMISSION_DENIED: 7,
  RESOURCE_EXHAUSTED: 8,
  FAILED_PRECONDITION: 9,
  ABORTED: 10,
  OUT_OF_RANGE: 11,
  UNIMPLEMENTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  UNAUTHENTICATED: 16,
} as const

export const grpcErrors = {
  BAD_REQUEST: 'INVALID_ARGUMENT',
  CALL_FAILED: 'UNAVAILABLE',
  CANCELLED: 'CANCELLED',
  CLEANUP_TIMEOUT: 'FAILED_PRECONDITION',
  CONFLICT: 'ABORTED',
  CONTEXT_LENGTH_EXCEEDED: 'INVALID_ARGUMENT',
  DATABASE_UNAVAILABLE: 'UNAVAILABLE',
  DEADLINE_EXCEEDED: 'DEADLINE_EXCEEDED',
  // PERMISSION_DENIED would look like a wrong token.
  DEFAULT_VERSION_IN_USE: 'FAILED_PRECONDITION',
  DEPLOYMENT_NOT_FOUND: 'NOT_FOUND',
  DOWNLOAD_FAILED: 'INVALID_ARGUMENT',
  FILE_EXISTS: 'INTERNAL',
  FORBIDDEN: 'PERMISSION_DENIED',
  HANDLER_FAILED: 'UNAVAILABLE',
  HEADERS_TOO_LARGE: 'RESOURCE_EXHAUSTED',
  INTERNAL: 'INTERNAL',
  INVALID_CONFIG: 'INVALID_ARGUMENT',
  INVALID_DAG: 'INVALID_ARGUMENT',
  INVALID_KEY: 'PERMISSION_DENIED',
  INVALID_MODEL: 'INVALID_ARGUMENT',
  INVALID_WORKFLOW: 'INVALID_ARGUMENT',
  JOB_CANCELLED: 'ABORTED',
  JOB_NOT_FOUND: 'NOT_FOUND',
  KEY_REUSED: 'FAILED_PRECONDITION',
  LOAD_FAILED: 'INTERNAL',
  METHOD_NOT_ALLOWED: 'UNIMPLEMENTED',
  MODEL_API_DISABLED: 'PERMISSION_DENIED',
  MODEL_NOT_FOUND: 'NOT_FOUND',
  MODEL_TIMEOUT: 'DEADLINE_EXCEEDED',
  NODE_FAILED: 'INTERNAL',
  NOT_SAVED: 'INTERNAL',
  OUT_OF_MEMORY: 'INTERNAL',
  QUEUE_FULL: 'UNAVAILABLE',
  REQUEST_MEMORY_FULL: 'UNAVAILABLE',
  REQUEST_TIMEOUT: 'DEADLINE_EXCEEDED',
  REQUEST_TOO_LARGE: 'RESOURCE_EXHAUSTED',
  RESPONSE_TOO_LARGE: 'INTERNAL',
  ROUTE_NOT_FOUND: 'NOT_FOUND',
  SERVER_STOPPING: 'UNAVAILABLE',
  SETUP_FAILED: 'INVALID_ARGUMENT',
  UNAVAILABLE: 'UNAVAILABLE',
  USAGE: 'INVALID_ARGUMENT',
  VERSION_NOT_FOUND: 'NOT_FOUND',
  WORKER_DIED: 'INTERNAL',
  WORKER_HUNG: 'INTERNAL',
  WORKFLOW_LOAD_FAILED: 'INTERNAL',
  WORKFLOW_NOT_FOUND: 'NOT_FOUND',
} satisfies Record<ErrorCode, keyof typeof codes>

/** For the HTTP status that a handler chose. */
const handlerStatuses: Readonly<Record<number, keyof typeof codes>> = {
  400: 'INVALID_ARGUMENT',
  401: 'UNAUTHENTICATED',
  403: 'PERMISSION_DENIED',
  404: 'NOT_FOUND',
  409: 'ABORTED',
  413: 'RESOURCE_EXHAUSTED',
  416: 'OUT_OF_RANGE',
  429: 'RESOURCE_EXHAUSTED',
  499: 'CANCELLED',
  501: 'UNIMPLEMENTED',
  503: 'UNAVAILABLE',
  504: 'DEADLINE_EXCEEDED',
  // A Python handler's 413 comes as this.
  507: 'RESOURCE_EXHAUSTED',
}

/** The other exceptions are in `http`. */
const javaPackages: Readonly<Record<string, string>> = {
  DownloadArchiveException: 'archive',
  InvalidModelException: 'archive.model',
  ModelException: 'archive.model',
  ModelNotFoundException: 'archive.model',
  ModelVersionNotFoundException: 'archive.model',
}

/** How a call fails. */
export interface Status {
  readonly code: number
  readonly errorCode: ErrorCode
  readonly message: string
  /** The name of a Java exception, which TorchServe puts after the message. */
  readonly reason?: string | undefined
  readonly detail?: string | undefined
}

export const pastGrpcDeadline: Status = {
  code: codes.DEADLINE_EXCEEDED,
  errorCode: 'DEADLINE_EXCEEDED',
  message: 'Deadline exceeded',
}

/** For a management call. */
export function statusOf({ code: errorCode, status: chosen, message, detail }: Failure): Status {
  const name =
    chosen === undefined
      ? grpcErrors[errorCode]
      : (handlerStatuses[chosen] ?? (chosen < 500 ? 'FAILED_PRECONDITION' : 'INTERNAL'))
  const status = { code: codes[name], errorCode, message, detail }
  if (errorCode === 'INVALID_KEY') return status
  if (errorCode === 'MODEL_API_DISABLED')
    return { ...status, message: 'Model API disabled', reason: javaClass('ModelException') }
  return { ...status, reason: javaClass(httpErrors[errorCode][1]) }
}

function javaClass(type: string): string {
  return `org.pytorch.serve.${javaPackages[type] ?? 'http'}.${type}`
}

/** For a call that is meant for a worker. TorchServe gives INTERNAL if it cannot be queued. */
export function queuedStatusOf(failure: Failure): Status {
  const status = statusOf(failure)
  if (failure.code === 'MODEL_NOT_FOUND' || failure.code === 'VERSION_NOT_FOUND')
    return { ...status, code: codes.INTERNAL }
  // A server that is stopping or full stays UNAVAILABLE, on which clients and proxies try another.
  if (failure.code === 'UNAVAILABLE' || failure.code === 'QUEUE_FULL')
    return { ...status, code: codes.INTERNAL, reason: 'InternalServerException.()' }
  return status
}

/** For the Open Inference Protocol: with the detail, which its clients would not show, and no Java class. */
export function plainStatusOf(failure: Failure): Status {
  const { code, errorCode, ...text } = statusOf(failure)
  // A handler's failure is 503 over HTTP, but a gRPC client would retry that.
  const isLasting = code === codes.UNAVAILABLE && !isUnavailable(failure)
  return { code: isLasting ? codes.INTERNAL : code, errorCode, message: fullMessage(text) }
}

/** gRPC's libraries, and TorchServe, give INTERNAL for a request that they cannot read. */
export function unreadable(message: string, reason?: string): Status {
  return { code: codes.INTERNAL, errorCode: 'BAD_REQUEST', message, reason }
}

export function missingParameter(message: string): Status {
  return unreadable(message, 'BadRequestException.()')
}

/** Clients drop trailers that are over 8 KB in all. */
const maxMessageBytes = 5500
const maxDetailBytes = 1500

export function descriptionOf({ message, reason }: Status): string {
  const text = fit(message, maxMessageBytes)
  return reason === undefined ? text : `${text}\n${reason}`
}

/** Metadata is printable ASCII, so anything else is percent-encoded. */
export function asMetadata(detail: string): string {
  return fit(detail, maxDetailBytes)
    .trim()
    .replace(/[^ -$&-~]+/g, encodeURI)
}

/** Cuts a text to a size on the wire, and replaces lone surrogates, on which `encodeURI` throws. */
function fit(text: string, maxBytes: number): string {
  let kept = ''
  let bytes = 0
  for (const character of Buffer.from(text.slice(0, maxBytes + 1)).toString()) {
    bytes += encodeURI(character).length
    if (bytes > maxBytes) return `${kept}...`
    kept += character
  }
  return kept
}
