// From failures to gRPC statuses, as TorchServe words them.
import { type Failure, serverStopping } from '../../base/core/errors.js'
import { noMemory } from '../../base/core/request-memory.js'
import { toErrorBody } from '../http/error-body.js'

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

export interface Status {
  readonly code: number
  readonly message: string
  /** The name of a Java exception, which TorchServe puts after the message. */
  readonly reason?: string | undefined
  readonly detail?: string | undefined
  /** The client may well try again at once. */
  readonly isRefusal?: boolean
}

export const pastGrpcDeadline: Status = {
  code: codes.DEADLINE_EXCEEDED,
  message: 'Deadline exceeded',
}

const byHttpStatus: Readonly<Record<number, number>> = {
  400: codes.INVALID_ARGUMENT,
  401: codes.UNAUTHENTICATED,
  403: codes.PERMISSION_DENIED,
  404: codes.NOT_FOUND,
  409: codes.ABORTED,
  413: codes.RESOURCE_EXHAUSTED,
  416: codes.OUT_OF_RANGE,
  429: codes.RESOURCE_EXHAUSTED,
  499: codes.CANCELLED,
  501: codes.UNIMPLEMENTED,
  503: codes.UNAVAILABLE,
  504: codes.DEADLINE_EXCEEDED,
}

/** The others are in `http`. */
const javaPackages: Readonly<Record<string, string>> = {
  DownloadArchiveException: 'archive',
  InvalidModelException: 'archive.model',
  ModelException: 'archive.model',
  ModelNotFoundException: 'archive.model',
  ModelVersionNotFoundException: 'archive.model',
}

export function statusOf(failure: Failure): Status {
  const { code: httpStatus, type, message, detail } = toErrorBody(failure)
  if (failure.code === 'INVALID_KEY') return { code: codes.PERMISSION_DENIED, message, detail }
  if (failure.code === 'METHOD_NOT_ALLOWED') {
    const reason = javaClass('ModelException')
    return { code: codes.PERMISSION_DENIED, message: 'Model API disabled', reason, detail }
  }
  const isRefusal = failure.code === 'UNAVAILABLE'
  return { code: codeOf(failure, httpStatus), message, reason: javaClass(type), detail, isRefusal }
}

function codeOf({ code }: Failure, httpStatus: number): number {
  // Its 403 would look like a wrong token.
  if (code === 'DEFAULT_VERSION_IN_USE') return codes.FAILED_PRECONDITION
  // A Python handler's 413 comes as 507.
  if (code === 'HANDLER_FAILED' && httpStatus === 507) return codes.RESOURCE_EXHAUSTED
  return byHttpStatus[httpStatus] ?? (httpStatus < 500 ? codes.FAILED_PRECONDITION : codes.INTERNAL)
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
  const isOfServer = [serverStopping.message, noMemory.message].includes(failure.message)
  if (failure.code === 'UNAVAILABLE' && !isOfServer)
    return { ...status, code: codes.INTERNAL, reason: 'InternalServerException.()' }
  return status
}

export function missingParameter(message: string): Status {
  return { code: codes.INTERNAL, message, reason: 'BadRequestException.()' }
}

/** Clients drop trailers that are over 8 KB in all. */
const mostMessageBytes = 5500
const mostDetailBytes = 1500

export function descriptionOf({ message, reason }: Status): string {
  const text = fit(message, mostMessageBytes)
  return reason === undefined ? text : `${text}\n${reason}`
}

/** Metadata is printable ASCII, so anything else is percent-encoded. */
export function asMetadata(detail: string): string {
  return fit(detail, mostDetailBytes)
    .trim()
    .replace(/[^ -$&-~]+/g, encodeURI)
}

/** Cuts a text to a size on the wire, and mends lone surrogates, on which `encodeURI` throws. */
function fit(text: string, mostBytes: number): string {
  let kept = ''
  let bytes = 0
  for (const character of Buffer.from(text.slice(0, mostBytes + 1)).toString()) {
    bytes += encodeURI(character).length
    if (bytes > mostBytes) return `${kept}...`
    kept += character
  }
  return kept
}
