import { mkdir, mkdtemp, readdir, rm } from 'node:fs/promises'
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
        `${messageOf(error)}. Set state_dir to a folder that the server can write to.`,
      )
    }
  }

  async close(): Promise<void> {
    const root = await this.#root?.catch(() => undefined)
    if (root !== undefined) await rm(root, { recursive: true, force: true })
  }

  async #makeRoot(): Promise<string> {
    await mkdir(this.#parent, { recursive: true })
    for (const name of await readdir(this.#parent)) {
      if (wasLeftByKilledServer(name)) {
        await rm(join(this.#parent, name), { recursive: true, force: true })
      }
    }
    return mkdtemp(join(this.#parent, `${hostname()}-${process.pid}-`))
  }
}

function wasLeftByKilledServer(folderName: string): boolean {
  const [, host, pid] = /^(.*)-(\d+)-\w{6}$/.exec(folderName) ?? []
  if (host !== hostname()) return false
  try {
    process.kill(Number(pid), 0)
    return false
  } catch (error) {
    return systemCodeOf(error) === 'ESRCH'
  }
}
