import type { Gate } from '../http/gate.js'
import type { Call } from './call.js'
import type { Status } from './status.js'

/** A field as a `.proto` file gives it: its number and type, and whether it is a list or a map. */
export interface Field {
  readonly id: number
  readonly type: string
  readonly rule?: 'repeated'
  readonly keyType?: 'string'
}

/** Each message's fields by name. A field that was not sent is missing from the decoded message. */
export type Messages = Readonly<Record<string, Readonly<Record<string, Field>>>>

export interface Method {
  /** Names in the service's `messages`. */
  readonly request: string
  readonly response: string
  /** Its requests are handled one at a time, in order, until the client has sent them all. */
  readonly takesStream?: true
  /** How many of a stream's requests may be in hand at once, if more than one. */
  readonly overlap?: number
  /** If it is not that of its API. */
  readonly key?: 'management'
  /** Sends the responses to one request. A status, or an error that it throws, ends the call. */
  handle(request: object, call: Call): Promise<Status | undefined>
}

/** It needs the key of its API, unless `grpc-ports.ts` lists a method as open. */
export interface Service {
  /** With its package. */
  readonly name: string
  readonly messages: Messages
  readonly methods: Readonly<Record<string, Method>>
}

/** A method at its path, with the check that its clients must pass. */
export interface GatedMethod extends Method {
  readonly path: string
  readonly messages: Messages
  readonly gate: Gate
  /** A shutdown does not wait for it, since a load can take minutes and would be thrown away. */
  readonly mayBeCutShort: boolean
}
