// What a server needs to own a folder such as `state_dir`: a lock, durable writes, and marks of loads.
import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { type FileHandle, mkdir, open, readdir, rename, rm } from 'node:fs/promises'
import { createServer, type Server } from 'node:net'
import { hostname } from 'node:os'
import { dirname, join } from 'node:path'
import { messageOf, ServeError, systemCodeOf } from '../base/core/errors.js'
import type { Logger } from '../base/core/logger.js'
import { greetOrRemove } from '../base/system/unix-socket.js'

/** The longest path of a socket on macOS. Linux allows four more. */
const maxSocketPath = 103

/**
 * Keeps a second server out of a `state_dir`. Each server listens on a socket of its own there, and
 * then looks for another that accepts a connection. Unlike a file with a process id in it, a socket is right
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
    if (Buffer.byteLength(join(folder, name)) <= maxSocketPath) return folder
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

/** After a crash or a failure, the file is either as it was or as written. Only this user can read it. */
export async function writeAtomically(path: string, text: string): Promise<void> {
  const draft = `${path}.draft`
  await mkdir(dirname(path), { recursive: true })
  const file = await open(draft, 'w', 0o600)
  try {
    await file
      .writeFile(text)
      .then(() => file.sync())
      .finally(() => file.close())
    await rename(draft, path)
  } finally {
    await rm(draft, { force: true })
  }
  // Windows cannot open a folder, and needs no help to keep the new name.
  if (process.platform === 'win32') return
  const folder = await open(dirname(path), 'r')
  await folder.sync().finally(() => folder.close())
}

const prefix = 'loading-'

/**
 * An empty file for each version whose workers are starting. One that the next start finds may have
 * ended the server. They need only outlast the process, so nothing waits for the disk.
 */
export class LoadMarks {
  readonly #suspects = new Set<string>()
  readonly #counts = new Map<string, number>()

  /** While `folder` gives nothing, nothing is marked. */
  constructor(private readonly folder: () => string | undefined) {}

  /** Only `ids` can be suspects. */
  read(ids: readonly string[]): void {
    this.#inFolder((folder) => {
      for (const name of readdirSync(folder).filter((it) => it.startsWith(prefix))) {
        const id = name.slice(prefix.length)
        if (ids.includes(id)) this.#suspects.add(id)
        else rmSync(join(folder, name))
      }
    })
  }

  isSuspect(id: string): boolean {
    return this.#suspects.has(id)
  }

  /** A suspect that fails keeps its mark. */
  async during<Result>(id: string, load: () => Promise<Result>): Promise<Result> {
    this.#count(id, 1)
    const result = await load().catch((error: unknown) => {
      if (!this.isSuspect(id)) this.#count(id, -1)
      throw error
    })
    this.#count(id, -1)
    return result
  }

  clear(id: string): void {
    this.#count(id, -(this.#counts.get(id) ?? 0))
  }

  #count(id: string, more: number): void {
    const count = (this.#counts.get(id) ?? 0) + more
    if (count === 0) this.#counts.delete(id)
    else this.#counts.set(id, count)
    this.#inFolder((folder) => {
      const path = join(folder, prefix + id)
      if (count === 0) rmSync(path, { force: true })
      else writeFileSync(path, '')
    })
  }

  /** A folder that cannot be written must not stop a load. */
  #inFolder(work: (folder: string) => void): void {
    const folder = this.folder()
    try {
      if (folder !== undefined) work(folder)
    } catch {}
  }
}
