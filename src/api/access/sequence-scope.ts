import { createHmac } from 'node:crypto'
import type { Headers } from '../../base/core/inference.js'
import { generatedSequenceId } from '../../base/core/python.js'
import type { Access } from './access.js'

export type SequenceScope = (headers: Headers, authorization: string | undefined) => Headers

/**
 * A handler keeps state by a sequence's id, so an id that a client chose gets that client's prefix.
 * It gets it only once, since handlers send ids back for their clients to use.
 */
export function sequenceScope(access: Access | undefined, header: string): SequenceScope {
  const name = header.toLowerCase()
  return (headers, authorization) => {
    const id = headers[name]
    const client = id && access?.clientOf?.(authorization)
    if (!client || generatedSequenceId.test(String(id))) return headers
    const prefix = `${createHmac('sha256', client).update(name).digest('hex').slice(0, 16)}-`
    return String(id).startsWith(prefix) ? headers : { ...headers, [name]: prefix + id }
  }
}
