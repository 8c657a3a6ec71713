import { execFileSync, spawnSync } from 'node:child_process'
import { mkdirSync } from 'node:fs'
import { appendFile, cp, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { systemCodeOf } from '../../src/base/core/errors.js'

/** The server's `state_dir`, as a tmpfs that the run can fill. */
export class Disk {
  /** Why it is an ordinary folder, which must not be filled. */
  readonly mountError: string | undefined
  readonly #path: string
  readonly #filler: string

  constructor(path: string, bytes: number) {
    this.#path = path
    this.#filler = join(path, 'filler')
    mkdirSync(path)
    const args = ['-t', 'tmpfs', '-o', `size=${bytes}`, 'tmpfs', path]
    const { status, stderr, error } = spawnSync('mount', args, { encoding: 'utf8' })
    if (status !== 0) this.mountError = error?.message ?? stderr.split('\n')[0]
  }

  async fill(): Promise<void> {
    const block = Buffer.alloc(2 ** 22)
    try {
      for (;;) await appendFile(this.#filler, block)
    } catch (error) {
      if (systemCodeOf(error) !== 'ENOSPC') throw error
    }
  }

  free(): Promise<void> {
    return rm(this.#filler, { force: true })
  }

  /** With `keepsFiles`, they are copied out first. */
  async unmount(keepsFiles: boolean): Promise<void> {
    if (this.mountError !== undefined) return
    try {
      const filter = (path: string): boolean => !/\/(filler|lock)$/.test(path)
      if (keepsFiles) await cp(this.#path, `${this.#path}-copy`, { recursive: true, filter })
    } finally {
      execFileSync('umount', ['--lazy', this.#path])
    }
  }
}
