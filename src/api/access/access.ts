import { createHash, createHmac, timingSafeEqual } from 'node:crypto'
import type { Headers } from '../../base/core/inference.js'
import { generatedSequenceId } from '../../base/core/python.js'

/** The names in TorchServe's key file. The `API` key only renews the other two. */
export type KeyName = 'inference' | 'management' | 'API'

export type PortKeyName = Exclude<KeyName, 'API'>

/** Who may call, while tokens are on. */
export interface Access {
  allows(name: KeyName, authorization: string | undefined): boolean
  /** Completes "Send the key ...", for a client who was refused. */
  whereToFind(name: KeyName): string
  /** Tells the holders of different keys apart. Without it, all are one client. */
  clientOf?(authorization: string | undefined): string
  /** Replaces a key. Only keys that the server made can be renewed. */
  readonly renew?: (name: PortKeyName) => void
  /** Where the server has written the keys that it made. */
  readonly keyFile?: string | undefined
  /** Called once the ports are open. */
  start(): Promise<void> | void
  /** Safe to call twice. */
  close(): Promise<void> | void
}

export interface Key {
  readonly digest: Buffer
  readonly expiresAt: number
}

export function digestOf(secret: string): Buffer {
  return createHash('sha256').update(secret).digest()
}

export function secretIn(authorization: string | undefined): string | undefined {
  return /^Bearer +(\S+)$/i.exec(authorization ?? '')?.[1]
}

/** Whether the header holds one of these keys. The time that it takes says nothing of them. */
export function bearsAny(
  authorization: string | undefined,
  keys: readonly Key[],
  now: number,
): boolean {
  const secret = secretIn(authorization)
  if (secret === undefined) return false
  const given = digestOf(secret)
  return keys.some(({ digest, expiresAt }) => timingSafeEqual(given, digest) && now < expiresAt)
}

/**
 * A handler keeps state by a sequence's id, so an id that a client chose gets that client's prefix.
 * It gets it only once, since handlers send ids back for their clients to use.
 */
export function scopeSequenceId(
  headers: Headers,
  idHeader: string,
  access: Access,
  authorization: string | undefined,
): Headers {
  const name = idHeader.toLowerCase()
  const id = headers[name]
  const client = id && access.clientOf?.(authorization)
  if (!client || generatedSequenceId.test(String(id))) return headers
  const prefix = `${createHmac('sha256', client).update(name).digest('hex').slice(0, 16)}-`
  return String(id).startsWith(prefix) ? headers : { ...headers, [name]: prefix + id }
}
