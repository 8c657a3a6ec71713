// Writes a model's external data.
import { closeSync, fdatasyncSync, openSync, writeSync } from 'node:fs'
import { basename } from 'node:path'
import type { Weight } from './encode.js'

/** Puts values at a byte of their tensor. */
export type WriteAt = (values: ArrayBufferView, byte: number) => void

/** The runtime maps a tensor into memory, which is cheapest from the start of a page. */
const alignment = 4096

/** Gives each tensor its place at once and writes them all later, so that their size is known first. */
export class DataFile {
  bytes = 0
  readonly #tensors: { readonly offset: number; fill(write: WriteAt): void }[] = []

  constructor(readonly path: string) {}

  reserve(length: number, fill: (write: WriteAt) => void): Pick<Weight, 'location' | 'range'> {
    const offset = Math.ceil(this.bytes / alignment) * alignment
    this.bytes = offset + length
    this.#tensors.push({ offset, fill })
    return { location: basename(this.path), range: { offset, length } }
  }

  write(onWritten: (bytes: number) => void = () => {}): void {
    const file = openSync(this.path, 'w')
    try {
      for (const { offset, fill } of this.#tensors) {
        fill(({ buffer, byteOffset, byteLength }, byte) => {
          const bytes = new Uint8Array(buffer, byteOffset, byteLength)
          // On a disk that fills up, a write is first cut short, and only the next one fails.
          for (let done = 0; done < byteLength; )
            done += writeSync(file, bytes, done, byteLength - done, offset + byte + done)
          onWritten(byteLength)
        })
      }
      fdatasyncSync(file)
    } finally {
      closeSync(file)
    }
  }
}
