import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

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
    this.#attempt((folder) => {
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
    this.#attempt((folder) => {
      const path = join(folder, prefix + id)
      if (count === 0) rmSync(path, { force: true })
      else writeFileSync(path, '')
    })
  }

  /** A folder that cannot be written must not stop a load. */
  #attempt(work: (folder: string) => void): void {
    const folder = this.folder()
    try {
      if (folder !== undefined) work(folder)
    } catch {}
  }
}
