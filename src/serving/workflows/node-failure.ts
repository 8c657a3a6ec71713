import { type Failure, isClientError, isUnavailable } from '../../base/core/errors.js'
import type { NodeReport } from '../../base/core/run.js'

/** What the workflow's client gets: a node's 4xx or a refusal for memory as it is, and otherwise TorchServe's error. */
export function runFailure(
  cause: Failure,
  { name, attempts }: NodeReport,
  requestId: string,
): Failure {
  if (cause.code === 'REQUEST_MEMORY_FULL') return cause
  const where = `In node ${name} of request ${requestId}`
  if (isClientError(cause)) return { ...cause, detail: `${where}.` }
  const tries = attempts > 1 ? `, after ${attempts} tries` : ''
  const detail = `${where}${tries}: ${causeOf(cause)}`
  return { code: 'NODE_FAILED', message: `Error executing ${name}`, detail }
}

export function causeOf({ code, message, detail }: Failure): string {
  if (detail === undefined) return message
  // TorchServe's text for a refusal is long, and says nothing that the detail does not.
  return isUnavailable({ code })
    ? `The model takes no requests. ${detail}`
    : `${message.replace(/\.$/, '')}: ${detail}`
}
