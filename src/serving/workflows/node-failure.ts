import type { Failure } from '../../base/core/errors.js'
import { noMemory } from '../../base/core/request-memory.js'
import type { NodeReport } from '../../base/core/run.js'

/** Another try would fail in the same way. */
export function isClientsFault({ status = 500 }: Failure): boolean {
  return status < 500
}

/** What the workflow's client gets: a node's 4xx or a refusal for memory as it is, and otherwise TorchServe's error. */
export function runFailure(
  cause: Failure,
  { name, attempts }: NodeReport,
  requestId: string,
): Failure {
  if (cause.message === noMemory.message) return cause
  const where = `In node ${name} of request ${requestId}`
  if (isClientsFault(cause)) return { ...cause, detail: `${where}.` }
  const tries = attempts > 1 ? `, after ${attempts} tries` : ''
  const detail = `${where}${tries}: ${causeOf(cause)}`
  return { code: 'NODE_FAILED', message: `Error executing ${name}`, detail }
}

export function causeOf({ code, message, detail }: Failure): string {
  if (detail === undefined) return message
  // TorchServe's text for a refusal is long, and says nothing that the detail does not.
  return code === 'UNAVAILABLE'
    ? `The model takes no requests. ${detail}`
    : `${message.replace(/\.$/, '')}: ${detail}`
}
