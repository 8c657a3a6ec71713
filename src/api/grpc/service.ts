// How a gRPC service is declared: its messages, in place of a `.proto` file, and its methods.

import type { Failure } from '../../base/core/errors.js'
import type { RequestCheck } from '../access/request-checks.js'
import type { Call } from './call.js'
import type { Status } from './errors.js'

export interface Service {
  /** With its package. */
  readonly name: string
  readonly messages: Messages
  readonly methods: Readonly<Record<string, Method>>
}

/** Each message's fields by name. A field that was not sent is missing from the decoded message. */
export type Messages = Readonly<Record<string, Readonly<Record<string, Field>>>>

interface Field {
  readonly id: number
  readonly type: string
  readonly rule?: 'repeated'
  readonly keyType?: 'string'
}

export const one = (id: number, type = 'string'): Field => ({ id, type })
export const many = (id: number, type = 'string'): Field => ({ id, type, rule: 'repeated' })
export const map = (id: number, type = 'string'): Field => ({ id, type, keyType: 'string' })

export interface Method {
  /** Names in the service's `messages`. */
  readonly request: string
  readonly response: string
  /** Its requests are handled one at a time, in order, until the client has sent them all. */
  readonly takesStream?: true
  /** How many of a stream's requests may be in progress at once, if more than one. */
  readonly concurrency?: number
  /** The default is the key of its API. Only a method that `routing.ts` lists as open needs none. */
  readonly key?: 'management'
  /** For what `handle` throws. The default is `statusOf`. */
  readonly errorFormat?: ((failure: Failure) => Status) | undefined
  /** Sends the responses to one request. A status, or an error that it throws, ends the call. */
  handle(request: object, call: Call): Promise<Status | undefined>
}

/** A method at its path on a port. */
export interface MountedMethod extends Method {
  readonly path: string
  readonly messages: Messages
  readonly check: RequestCheck
  /** A shutdown does not wait for it, since a load can take minutes and would be thrown away. */
  readonly mayBeCutShort: boolean
}

/** A method whose one response is what `respond` returns. */
export function unary<Request extends object>(
  request: string,
  response: string,
  respond: (request: Request) => unknown,
  errorFormat?: Method['errorFormat'],
): Method {
  const handle = async (message: Request, call: Call) =>
    void call.send((await respond(message)) ?? {})
  return { request, response, errorFormat, handle }
}
