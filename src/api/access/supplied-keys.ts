import { readFile } from 'node:fs/promises'
import type { ServerValues } from '../../base/config/server-keys.js'
import type { Cancel, Clock } from '../../base/core/clock.js'
import { rethrowAs, ServeError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { isRecord, parseJsonOr } from '../../base/core/records.js'
import { decodeText } from '../../base/formats/text-file.js'
import { accessKey } from '../../base/formats/values.js'
import {
  type Access,
  bearsAny,
  digestOf,
  type Key,
  type KeyName,
  type PortKeyName,
  secretIn,
} from './access.js'
import { keepRereading } from './reread.js'

type KeySettings = Pick<ServerValues, 'inference_keys' | 'management_keys' | 'key_file'>

const rereadMs = 1000

/** The operator's own keys, which replicas share. Any of a port's keys opens it, so they can overlap. */
export class SuppliedKeys implements Access {
  readonly #fixed: PortKeys
  #keys: PortKeys
  #fileText: string | undefined
  #stopRereading: Cancel | undefined

  static async open(settings: KeySettings, clock: Clock, logger: Logger): Promise<SuppliedKeys> {
    const keys = new SuppliedKeys(settings, clock, logger)
    if (settings.key_file !== undefined) await keys.#read(settings.key_file)
    return keys
  }

  private constructor(
    private readonly settings: KeySettings,
    private readonly clock: Clock,
    private readonly logger: Logger,
  ) {
    const lasting = (secrets: readonly string[] = []): Key[] =>
      secrets.map((secret) => ({ digest: digestOf(secret), expiresAt: Number.POSITIVE_INFINITY }))
    this.#fixed = {
      inference: lasting(settings.inference_keys),
      management: lasting(settings.management_keys),
    }
    this.#keys = this.#fixed
  }

  allows(name: KeyName, authorization: string | undefined): boolean {
    return name !== 'API' && bearsAny(authorization, this.#keys[name], this.clock.epoch())
  }

  clientOf(authorization: string | undefined): string {
    return digestOf(secretIn(authorization) ?? '').toString('hex')
  }

  whereToFind(name: KeyName): string {
    return `one of the ${name} keys that the operator supplied`
  }

  start(): void {
    this.#announce('The supplied keys are')
    const { key_file: path } = this.settings
    if (path === undefined) return
    const reread = async (): Promise<void> => {
      if (await this.#read(path)) this.#announce(`${path} has changed. The keys are now`)
    }
    this.#stopRereading = keepRereading(this.clock, rereadMs, reread, (cause) =>
      this.logger.error(`The earlier keys stay in use. ${cause}`),
    )
  }

  close(): void {
    this.#stopRereading?.()
  }

  /** Resolves with whether the file has changed. */
  async #read(path: string): Promise<boolean> {
    const text = await readKeyFile(path)
    if (text === this.#fileText) return false
    const { inference, management } = parseKeyFile(text, path)
    this.#fileText = text
    this.#keys = {
      inference: [...this.#fixed.inference, ...inference],
      management: [...this.#fixed.management, ...management],
    }
    return true
  }

  #announce(opening: string): void {
    const { inference, management } = this.#keys
    const closed =
      inference.length * management.length === 0 ? ' A port with none lets nobody in.' : ''
    this.logger.info(
      `${opening} ${inference.length} for inference and ${management.length} for management.${closed}`,
    )
  }
}

/** Expiry is in milliseconds since 1970. */
export type PortKeys = Readonly<Record<PortKeyName, readonly Key[]>>

const shape = 'Write {"inference": ["KEY"], "management": ["KEY"]}.'

export function readKeyFile(path: string): Promise<string> {
  return readFile(path).then(
    decodeText,
    rethrowAs('INVALID_CONFIG', `Cannot read the key_file ${path}`),
  )
}

/** TorchServe's key file, in which any entry may be a list or bare text. No error quotes the file. */
export function parseKeyFile(text: string, path: string): PortKeys {
  const refuse = (cause: string): ServeError =>
    new ServeError('INVALID_CONFIG', `The key_file ${path} is not valid`, cause)
  const file = parseJsonOr(text, undefined)
  if (file === undefined) throw refuse(`It is not JSON. ${shape}`)
  if (!isRecord(file) || (file.inference ?? file.management) === undefined) {
    throw refuse(`It names no keys. ${shape}`)
  }
  const keysFor = (name: PortKeyName): Key[] =>
    [file[name] ?? []].flat().map((entry: unknown, index) => {
      const { key, 'expiration time': expiry, ...others } = isRecord(entry) ? entry : { key: entry }
      const secret = accessKey.parse(key)
      const which = `Entry ${index + 1} of "${name}"`
      if (secret === undefined) throw refuse(`${which} must be ${accessKey.expected}.`)
      // A misspelt expiry would keep the key alive. It is not named, since it may be a secret.
      if (Object.keys(others).length > 0)
        throw refuse(`${which} may have only "key" and "expiration time".`)
      const expiresAt = expiry === undefined ? Number.POSITIVE_INFINITY : parseTime(expiry)
      if (!Number.isNaN(expiresAt)) return { digest: digestOf(secret), expiresAt }
      throw refuse(`${which} needs its "expiration time" as in 2030-01-31T12:00:00Z.`)
    })
  return { inference: keysFor('inference'), management: keysFor('management') }
}

/** `Date.parse` alone would guess at 01/02/2030. */
function parseTime(time: unknown): number {
  return typeof time === 'string' && /^\d{4}-\d\d-\d\d/.test(time) ? Date.parse(time) : Number.NaN
}
