import { mkdir, mkdtemp, readdir, rm, stat } from 'node:fs/promises'
import { hostname } from 'node:os'
import { join } from 'node:path'
import { messageOf, ServeError, systemCodeOf } from '../core/errors.js'
import type { Scratch } from '../core/model-package.js'

/** This server's folder under `state_dir/unpacked`. It is made on first use. */
export class ScratchSpace implements Scratch {
  readonly #parent: string
  #root: Promise<string> | undefined

  constructor(stateDir: string) {
    this.#parent = join(stateDir, 'unpacked')
  }

  async makeFolder(): Promise<string> {
    try {
      this.#root ??= this.#makeRoot()
      return await mkdtemp(join(await this.#root, 'model-'))
    } catch (error) {
      this.#root = undefined
      throw new ServeError(
        'INTERNAL',
        `Cannot write to ${this.#parent}`,
        `${messageOf(error)}. Set state_dir to a folder that the server can write to, and that has room.`,
      )
    }
  }

  /**
   * For the server that has locked `state_dir`, before it makes any folder. A restarted container
   * has a new host name or its old process id, so neither shows that a folder was left behind.
   */
  async removeOthers(): Promise<void> {
    for (const name of await readdir(this.#parent).catch(() => [])) {
      const path = join(this.#parent, name)
      const { host, pid } = ownerOf(name)
      const { mtimeMs = 0 } = (await stat(path).catch(() => undefined)) ?? {}
      const isFromBefore = pid === process.pid && mtimeMs < performance.timeOrigin
      if (host === undefined || (host === hostname() && !isFromBefore && isRunning(pid))) continue
      await rm(path, { recursive: true, force: true }).catch(() => {})
    }
  }

  async close(): Promise<void> {
    const root = await this.#root?.catch(() => undefined)
    if (root !== undefined) await rm(root, { recursive: true, force: true })
  }

  async #makeRoot(): Promise<string> {
    await mkdir(this.#parent, { recursive: true })
    for (const name of await readdir(this.#parent)) {
      const { host, pid } = ownerOf(name)
      if (host === hostname() && !isRunning(pid)) {
        await rm(join(this.#parent, name), { recursive: true, force: true })
      }
    }
    return mkdtemp(join(this.#parent, `${hostname()}-${process.pid}-`))
  }
}

function ownerOf(folderName: string): { host: string | undefined; pid: number } {
  const [, host, pid] = /^(.*)-(\d+)-\w{6}$/.exec(folderName) ?? []
  return { host, pid: Number(pid) }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return systemCodeOf(error) !== 'ESRCH'
  }
}
