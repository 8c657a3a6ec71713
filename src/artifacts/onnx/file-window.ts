import type { FileHandle } from 'node:fs/promises'

const windowBytes = 32 * 1024

/** Reads a file through one small buffer, so that skipping over bytes costs nothing. */
export class FileWindow {
  position = 0
  readonly #buffer = Buffer.allocUnsafe(windowBytes)
  #start = 0
  #end = 0

  constructor(
    private readonly file: FileHandle,
    readonly size: number,
  ) {}

  /** Whether the next `count` bytes, or all that the file has left, can be read without `load`. */
  holds(count: number): boolean {
    return Math.min(this.position + count, this.size) <= this.#end
  }

  /** Moves the window to `position`. Its bytes are valid until the next call. */
  async load(): Promise<Buffer> {
    const { bytesRead } = await this.file.read(this.#buffer, 0, windowBytes, this.position)
    this.#start = this.position
    this.#end = this.position + bytesRead
    return this.#buffer.subarray(0, bytesRead)
  }

  /** A protobuf varint, exact up to 2^53. Infinity if it does not end where it must. */
  varint(): number {
    let value = 0
    for (let scale = 1; scale < 2 ** 64 && this.position < this.#end; scale *= 128) {
      const byte = this.#buffer.readUInt8(this.position++ - this.#start)
      value += (byte & 0x7f) * scale
      if (byte < 0x80) return value
    }
    return Number.POSITIVE_INFINITY
  }

  /** The next bytes, which the window must hold. They are valid until it moves. */
  view(length: number): Buffer {
    const offset = this.position - this.#start
    return this.#buffer.subarray(offset, offset + length)
  }

  /** The next bytes, however many. */
  async read(length: number): Promise<Buffer> {
    return (await this.file.read(Buffer.alloc(length), 0, length, this.position)).buffer
  }
}
