import type { ServerValues } from '../../base/config/server-keys.js'
import type { Cancel, Clock } from '../../base/core/clock.js'
import type { Logger } from '../../base/core/logger.js'
import { type Access, bearsAny, digestOf, type Key, type KeyName, secretIn } from './access.js'
import { type PortKeys, parseKeyFile, readKeyFile } from './key-file.js'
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
