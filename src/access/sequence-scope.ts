import { createHmac } from 'node:crypto'
import type { Headers } from '../core/inference.js'
import { generatedSequenceId } from '../core/python.js'
import type { Access } from './access.js'

export type SequenceScope = (headers: Headers, authorization: string | undefined) => Headers

/**
 * A handler keeps state by a sequence's id, so an id that a caller chose gets that caller's prefix.
 * It gets it only once, since handlers send ids back for their callers to use.
 */
export function sequenceScope(access: Access | undefined, header: string): SequenceScope {
  const name = header.toLowerCase()
  return (headers, authorization) => {
    const id = headers[name]
    const caller = id && access?.callerOf?.(authorization)
    if (!caller || generatedSequenceId.test(String(id))) return headers
    const prefix = `${createHmac('sha256', caller).update(name).digest('hex').slice(0, 16)}-`
    return String(id).startsWith(prefix) ? headers : { ...headers, [name]: prefix + id }
  }
}
