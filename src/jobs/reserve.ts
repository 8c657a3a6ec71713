import { randomBytes } from 'node:crypto'
import { rm, stat, writeFile } from 'node:fs/promises'

const reserveBytes = 2 ** 20

/** A file that only takes up room. Deleting from LMDB needs new pages, so a full disk would stay full. */
export class Reserve {
  #isFilled = false

  constructor(private readonly path: string) {}

  /** Takes as much of its room as the disk has. Never rejects. */
  async fill(): Promise<void> {
    if (this.#isFilled) return
    this.#isFilled = true
    if ((await stat(this.path).catch(() => undefined))?.size === reserveBytes) return
    // A file system may compress zeros away.
    await writeFile(this.path, randomBytes(reserveBytes)).catch(() => {})
  }

  async lend(work: () => Promise<void>): Promise<void> {
    this.#isFilled = true
    await rm(this.path, { force: true })
    await work().finally(() => {
      this.#isFilled = false
      return this.fill()
    })
  }
}
