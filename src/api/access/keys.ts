// The bearer keys: those that the server makes, as TorchServe does, and those that the operator supplies.

import { createHash, createHmac, randomBytes, timingSafeEqual } from 'node:crypto'
import { existsSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { suppliesKeys } from '../../base/config/exposure.js'
import type { ServerConfig } from '../../base/config/server-config.js'
import { accessKey, type ServerValues } from '../../base/config/server-keys.js'
import type { Cancel, Clock } from '../../base/core/clock.js'
import { isRecord, parseJsonOr } from '../../base/core/collections.js'
import { messageOf, rethrowAs, ServeError } from '../../base/core/errors.js'
import type { Headers } from '../../base/core/inference.js'
import type { Logger } from '../../base/core/logger.js'
import { generatedSequenceId } from '../../base/core/python.js'
import { keyFileName } from '../../base/formats/paths.js'
import { decodeText } from '../../base/formats/text-file.js'
import { StateLock } from '../../storage/state-folder.js'
import { keepRereading } from './reread.js'

/** The names in TorchServe's key file. The `API` key only renews the other two. */
export type KeyName = 'inference' | 'management' | 'API'

export type PortKeyName = Exclude<KeyName, 'API'>

/** Who may call, while tokens are on. */
export interface Access {
  allows(name: KeyName, authorization: string | undefined): boolean
  /** Completes "Send the key ...", for a client who was rejected. */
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

function secretIn(authorization: string | undefined): string | undefined {
  return /^Bearer +(\S+)$/i.exec(authorization ?? '')?.[1]
}

/** Whether the header holds one of these keys. The time that it takes says nothing of them. */
function bearsAny(authorization: string | undefined, keys: readonly Key[], now: number): boolean {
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

/** The keys that the config calls for. Undefined while tokens are off. Nothing is written yet. */
export async function chooseAccess(
  config: ServerConfig,
  clock: Clock,
  logger: Logger,
): Promise<Access | undefined> {
  if (config.disable_token_authorization) return undefined
  if (suppliesKeys(config)) return SuppliedKeys.open(config, clock, logger)
  return new GeneratedKeys(process.cwd(), config.token_expiration_min * 60_000, clock, logger)
}

interface OwnKey extends Key {
  readonly secret: string
}

/** TorchServe's tokens: new keys at each start, in a file that only this user can read. */
export class GeneratedKeys implements Access {
  keyFile: string
  #lock: StateLock | undefined
  #keys: Readonly<Record<KeyName, OwnKey>>

  constructor(
    private readonly folder: string,
    private readonly lifetimeMs: number,
    private readonly clock: Clock,
    private readonly logger: Logger,
  ) {
    this.keyFile = join(folder, keyFileName())
    this.#keys = {
      management: this.#makeKey(lifetimeMs),
      inference: this.#makeKey(lifetimeMs),
      API: this.#makeKey(Number.POSITIVE_INFINITY),
    }
  }

  /** Writes the key file. Not before the ports are ours: until then, the server that had them has it. */
  async start(): Promise<void> {
    await this.#claimKeyFile()
    this.#write(this.#keys)
    const [name, defaultName] = [basename(this.keyFile), keyFileName()]
    if (name === defaultName) this.logger.info(`The keys are in ${name}.`)
    else this.logger.warn(`The keys are in ${name}, since ${defaultName} holds another server's.`)
  }

  async close(): Promise<void> {
    await this.#lock?.release()
  }

  allows(name: KeyName, authorization: string | undefined): boolean {
    return bearsAny(authorization, [this.#keys[name]], this.clock.now())
  }

  whereToFind(name: KeyName): string {
    return `the ${name} key from ${basename(this.keyFile)}`
  }

  readonly renew = (name: PortKeyName): void => {
    const keys = { ...this.#keys, [name]: this.#makeKey(this.lifetimeMs) }
    this.#write(keys)
    this.#keys = keys
  }

  /** The first in the folder that is neither a running server's nor the operator's own. */
  async #claimKeyFile(): Promise<void> {
    for (let number = 1; this.#lock === undefined; number++) {
      this.keyFile = join(this.folder, keyFileName(number))
      if (await holdsSuppliedKeys(this.keyFile)) continue
      // Not in state_dir: two servers in one folder each have their own.
      const lock = new StateLock(join(this.folder, '.ortserve', 'keys', `${number}`), this.logger)
      this.#lock = await lock.take().then(
        () => lock,
        () => undefined,
      )
    }
  }

  #makeKey(lifetimeMs: number): OwnKey {
    const secret = randomBytes(24).toString('base64url')
    return { secret, digest: digestOf(secret), expiresAt: this.clock.now() + lifetimeMs }
  }

  #write({ management, inference, API }: Readonly<Record<KeyName, OwnKey>>): void {
    const expiring = ({ secret, expiresAt }: OwnKey): object => ({
      key: secret,
      'expiration time': new Date(Math.min(latestDate, Date.now() + expiresAt - this.clock.now())),
    })
    const file = {
      management: expiring(management),
      inference: expiring(inference),
      API: { key: API.secret },
    }
    const draft = `${this.keyFile}.${process.pid}`
    try {
      rmSync(draft, { force: true })
      writeFileSync(draft, `${JSON.stringify(file, null, 2)}\n`, { mode: 0o600, flag: 'wx' })
      renameSync(draft, this.keyFile)
    } catch (error) {
      if (existsSync(draft)) rmSync(draft)
      throw new ServeError(
        'INTERNAL',
        `Cannot write ${this.keyFile}`,
        `${messageOf(error)}. Start in a folder that the server can write to, supply inference_keys and management_keys, or use --disable-token-auth.`,
      )
    }
  }
}

const latestDate = Date.UTC(9999, 11, 31)

/** A file that a server wrote always has an `API` key. */
async function holdsSuppliedKeys(path: string): Promise<boolean> {
  const file: unknown = await readKeyFile(path)
    .then(JSON.parse)
    .catch(() => undefined)
  return isRecord(file) && !('API' in file) && ('inference' in file || 'management' in file)
}

type KeySettings = Pick<ServerValues, 'inference_keys' | 'management_keys' | 'key_file'>

const rereadMs = 1000

/** The operator's own keys, which replicas share. Any of a port's keys opens it, so they can overlap. */
class SuppliedKeys implements Access {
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
type PortKeys = Readonly<Record<PortKeyName, readonly Key[]>>

const shape = 'Write {"inference": ["KEY"], "management": ["KEY"]}.'

function readKeyFile(path: string): Promise<string> {
  return readFile(path).then(
    decodeText,
    rethrowAs('INVALID_CONFIG', `Cannot read the key_file ${path}`),
  )
}

/** TorchServe's key file, in which any entry may be a list or bare text. No error quotes the file. */
export function parseKeyFile(text: string, path: string): PortKeys {
  const invalid = (cause: string): ServeError =>
    new ServeError('INVALID_CONFIG', `The key_file ${path} is not valid`, cause)
  const file = parseJsonOr(text, undefined)
  if (file === undefined) throw invalid(`It is not JSON. ${shape}`)
  if (!isRecord(file) || (file.inference ?? file.management) === undefined) {
    throw invalid(`It names no keys. ${shape}`)
  }
  const keysFor = (name: PortKeyName): Key[] =>
    [file[name] ?? []].flat().map((entry: unknown, index) => {
      const { key, 'expiration time': expiry, ...others } = isRecord(entry) ? entry : { key: entry }
      const secret = accessKey.parse(key)
      const which = `Entry ${index + 1} of "${name}"`
      if (secret === undefined) throw invalid(`${which} must be ${accessKey.expected}.`)
      // A misspelt expiry would keep the key alive. It is not named, since it may be a secret.
      if (Object.keys(others).length > 0)
        throw invalid(`${which} may have only "key" and "expiration time".`)
      const expiresAt = expiry === undefined ? Number.POSITIVE_INFINITY : parseTime(expiry)
      if (!Number.isNaN(expiresAt)) return { digest: digestOf(secret), expiresAt }
      throw invalid(`${which} needs its "expiration time" as in 2030-01-31T12:00:00Z.`)
    })
  return { inference: keysFor('inference'), management: keysFor('management') }
}

/** `Date.parse` alone would guess at 01/02/2030. */
function parseTime(time: unknown): number {
  return typeof time === 'string' && /^\d{4}-\d\d-\d\d/.test(time) ? Date.parse(time) : Number.NaN
}
