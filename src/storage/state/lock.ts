import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { type FileHandle, mkdir, open, readdir } from 'node:fs/promises'
import { createServer, type Server } from 'node:net'
import { hostname } from 'node:os'
import { join } from 'node:path'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { greetOrRemove } from '../../base/system/unix-socket.js'

/** The longest path of a socket on macOS. Linux allows four more. */
const longestSocketPath = 103

/**
 * Keeps a second server out of a `state_dir`. Each server listens on a socket of its own there, and
 * then looks for another that answers. Unlike a file with a process id in it, a socket is right
 * across containers, and is free the moment that its server dies.
 */
export class StateLock {
  #taken: Promise<boolean> | undefined
  #server: Server | undefined
  #folder: FileHandle | undefined

  constructor(
    private readonly stateDir: string,
    private readonly logger: Logger,
  ) {}

  /** Whether the server has begun to keep its state in the folder. */
  get isTaken(): boolean {
    return this.#taken !== undefined
  }

  /** Rejects if another server has it. Resolves with false if the folder cannot hold a lock. */
  take(): Promise<boolean> {
    this.#taken ??= this.#take().catch(async (error: unknown) => {
      await this.release()
      if (error instanceof ServeError) throw error
      this.logger.warn(
        `Cannot lock ${this.stateDir}, so nothing keeps a second server out: ${messageOf(error)}`,
      )
      this.#taken = Promise.resolve(false)
      return false
    })
    return this.#taken
  }

  async release(): Promise<void> {
    if (this.#server?.listening) await once(this.#server.close(), 'close')
    await this.#folder?.close()
    this.#taken = this.#server = this.#folder = undefined
  }

  async #take(): Promise<boolean> {
    if (process.platform === 'win32') return this.#takePipe()
    const name = `${randomBytes(6).toString('hex')}.sock`
    const folder = await this.#shortPath(join(this.stateDir, 'lock'), name)
    await this.#listen(join(folder, name))
    for (const other of await readdir(folder)) {
      if (other === name || !other.endsWith('.sock')) continue
      const holder = await greetOrRemove(join(folder, other))
      if (holder !== undefined) throw this.#inUse(holder)
    }
    return true
  }

  /** Windows gives each name of a pipe to one server only. */
  async #takePipe(): Promise<boolean> {
    const digest = createHash('sha256').update(this.stateDir.toLowerCase()).digest('hex')
    await this.#listen(`\\\\.\\pipe\\ortserve-${digest}`).catch((error: unknown) => {
      throw systemCodeOf(error) === 'EADDRINUSE' ? this.#inUse('') : error
    })
    return true
  }

  async #shortPath(folder: string, name: string): Promise<string> {
    await mkdir(folder, { recursive: true })
    if (Buffer.byteLength(join(folder, name)) <= longestSocketPath) return folder
    if (process.platform !== 'linux') throw new Error('Its path is too long for a socket.')
    this.#folder = await open(folder, 'r')
    return `/proc/self/fd/${this.#folder.fd}`
  }

  async #listen(path: string): Promise<void> {
    this.#server = createServer((socket) => {
      socket.on('error', () => {}).end(`process ${process.pid} on ${hostname()}`)
      socket.destroySoon()
    }).unref()
    // A server of another user must be able to tell a live socket from a dead one.
    await once(this.#server.listen({ path, writableAll: true }), 'listening')
    this.#server.on('error', () => {})
  }

  #inUse(holder: string): ServeError {
    return new ServeError(
      'CONFLICT',
      `Another server${holder && ` (${holder})`} is using the state_dir ${this.stateDir}`,
      'Stop it, or give this one a folder of its own with --set state_dir=FOLDER.',
    )
  }
}
