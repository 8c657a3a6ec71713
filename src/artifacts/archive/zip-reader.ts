import { read } from 'node:fs'
import yauzl from 'yauzl'

/**
 * Reads a zip's records from a file that the client closes. yauzl's own reader hands any offset
 * to Node, and a damaged one then throws where nothing can catch it, which ends the process.
 */
export class ZipReader extends yauzl.RandomAccessReader {
  constructor(
    private readonly descriptor: number,
    private readonly size: number,
  ) {
    super()
  }

  override read(
    buffer: Buffer,
    offset: number,
    length: number,
    position: number,
    done: (error: Error | null) => void,
  ): void {
    if (position + length > this.size) setImmediate(done, new Error('it points past its own end'))
    else read(this.descriptor, buffer, offset, length, position, done)
  }
}
