import { createHash, randomBytes, timingSafeEqual } from 'node:crypto'
import { renameSync, rmSync, writeFileSync } from 'node:fs'
import type { Clock } from '../core/clock.js'
import { messageOf, ServeError } from '../core/errors.js'

/** The names in TorchServe's key file. The `API` key only renews the other two. */
export type KeyName = 'inference' | 'management' | 'API'

interface Key {
  readonly secret: string
  readonly digest: Buffer
  readonly expiresAt: number
}

/** TorchServe's tokens: new keys at each start, in a file that only this user can read. */
export class Access {
  readonly #keyFile: string
  readonly #lifetimeMs: number
  readonly #clock: Clock
  #keys: Readonly<Record<KeyName, Key>>

  constructor(keyFile: string, lifetimeMs: number, clock: Clock) {
    this.#keyFile = keyFile
    this.#lifetimeMs = lifetimeMs
    this.#clock = clock
    this.#keys = {
      management: this.#makeKey(lifetimeMs),
      inference: this.#makeKey(lifetimeMs),
      API: this.#makeKey(Number.POSITIVE_INFINITY),
    }
  }

  /** Writes the key file. Not before the ports are ours: it may be another server's until then. */
  publish(): void {
    this.#write(this.#keys)
  }

  allows(name: KeyName, authorization: string | undefined): boolean {
    const { digest, expiresAt } = this.#keys[name]
    const secret = /^Bearer +(\S+)$/i.exec(authorization ?? '')?.[1]
    return (
      secret !== undefined &&
      timingSafeEqual(digestOf(secret), digest) &&
      this.#clock.now() < expiresAt
    )
  }

  renew(name: 'inference' | 'management'): void {
    const keys = { ...this.#keys, [name]: this.#makeKey(this.#lifetimeMs) }
    this.#write(keys)
    this.#keys = keys
  }

  #makeKey(lifetimeMs: number): Key {
    const secret = randomBytes(24).toString('base64url')
    return { secret, digest: digestOf(secret), expiresAt: this.#clock.now() + lifetimeMs }
  }

  #write({ management, inference, API }: Readonly<Record<KeyName, Key>>): void {
    const expiring = ({ secret, expiresAt }: Key): object => ({
      key: secret,
      'expiration time': new Date(Math.min(latestDate, Date.now() + expiresAt - this.#clock.now())),
    })
    const file = {
      management: expiring(management),
      inference: expiring(inference),
      API: { key: API.secret },
    }
    const draft = `${this.#keyFile}.${process.pid}`
    try {
      rmSync(draft, { force: true })
      writeFileSync(draft, `${JSON.stringify(file, null, 2)}\n`, { mode: 0o600, flag: 'wx' })
      renameSync(draft, this.#keyFile)
    } catch (error) {
      throw new ServeError(
        'INTERNAL',
        `Cannot write ${this.#keyFile}`,
        `${messageOf(error)}. Start in a folder that the server can write to, or use --disable-token-auth.`,
      )
    }
  }
}

const latestDate = Date.UTC(9999, 11, 31)

function digestOf(secret: string): Buffer {
  return createHash('sha256').update(secret).digest()
}
