import { randomBytes } from 'node:crypto'
import { existsSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import type { Clock } from '../../base/core/clock.js'
import { messageOf, ServeError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { isRecord } from '../../base/core/records.js'
import { keyFileName } from '../../base/formats/paths.js'
import { StateLock } from '../../storage/state-folder.js'
import {
  type Access,
  bearsAny,
  digestOf,
  type Key,
  type KeyName,
  type PortKeyName,
} from './access.js'
import { readKeyFile } from './supplied-keys.js'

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
    const [name, usual] = [basename(this.keyFile), keyFileName()]
    if (name === usual) this.logger.info(`The keys are in ${name}.`)
    else this.logger.warn(`The keys are in ${name}, since ${usual} holds another server's.`)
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
