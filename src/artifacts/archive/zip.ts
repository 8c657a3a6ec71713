// Reads and writes zip files.

import { isUtf8 } from 'node:buffer'
import { createReadStream, read } from 'node:fs'
import { open } from 'node:fs/promises'
import { PassThrough, pipeline } from 'node:stream'
import { text } from 'node:stream/consumers'
import { pipeline as pipelineAsync } from 'node:stream/promises'
import { crc32, createInflateRaw } from 'node:zlib'
import type { Entry, ZipFile } from 'yauzl'
import yauzl from 'yauzl'
import { messageOf, systemCodeOf } from '../../base/core/errors.js'
import { chunkBytes } from '../../base/system/files.js'
import type { EntryHeader, UnpackTarget } from './unpack.js'
import type { Packing } from './write.js'

const method = { stored: 0, deflated: 8 }
const otherMethods = new Map([
  [9, 'Deflate64, which Windows Explorer uses for large files'],
  [12, 'bzip2'],
  [14, 'LZMA'],
  [93, 'Zstandard'],
  [95, 'xz'],
  [98, 'PPMd'],
])
const maxLinkBytes = 1024
const unixType = { mask: 0o170000, file: 0o100000, folder: 0o040000, link: 0o120000 }

export async function unpackZip(path: string, size: number, target: UnpackTarget): Promise<void> {
  const file = await open(path)
  try {
    const options = { autoClose: false, decodeStrings: false }
    const zip = await yauzl
      .fromRandomAccessReaderPromise(new ZipReader(file.fd, size), size, options)
      .catch(rethrowAsDamage(target))
    // The directory is checked whole first, so that a rejected archive costs no unpacking.
    target.requireFewEntries(zip.entryCount)
    const admitted = []
    let unclaimedBytes = size
    for await (const entry of entriesOf(zip, target)) {
      const header = headerOf(entry)
      const destination = target.admit(header)
      // Entries that share their bytes would each be inflated in full.
      unclaimedBytes -= entry.compressedSize
      if (unclaimedBytes < 0) throw target.damaged('its entries overlap')
      if (destination !== undefined) admitted.push({ entry, header, destination })
    }
    for (const { entry, header, destination } of admitted) {
      const content = contentOf(path, zip, entry, header.name, target)
      if (header.kind !== 'link') await target.write(destination, header, content)
      else if (header.size > maxLinkBytes) throw target.damaged('a link in it has no valid target')
      else target.addSymbolicLink(header.name, await text(content))
    }
  } finally {
    await file.close()
  }
}

async function* entriesOf(zip: ZipFile, target: UnpackTarget): AsyncIterable<Entry> {
  try {
    yield* zip.eachEntry()
  } catch (error) {
    rethrowAsDamage(target)(error)
  }
}

function rethrowAsDamage(target: UnpackTarget) {
  return (error: unknown): never => {
    if (systemCodeOf(error) !== undefined) throw error
    // A zip's directory is at its end, so truncation removes it. yauzl's errors have no codes.
    const lacksDirectory = /end of central directory record|comment length/i.test(messageOf(error))
    throw lacksDirectory ? target.truncated() : target.damaged(messageOf(error))
  }
}

function headerOf(entry: Entry): EntryHeader {
  const { fileNameRaw, generalPurposeBitFlag, extraFields, compressionMethod } = entry
  // Finder and `zip` write UTF-8 names without setting the flag that says so.
  const name = isUtf8(fileNameRaw)
    ? fileNameRaw.toString()
    : yauzl.getFileNameLowLevel(generalPurposeBitFlag, fileNameRaw, extraFields, false)
  if (entry.isEncrypted()) {
    throw new Error(`The entry ${JSON.stringify(name)} is encrypted. Zip it without a password.`)
  }
  if (compressionMethod !== method.stored && compressionMethod !== method.deflated) {
    const used = otherMethods.get(compressionMethod) ?? `method ${compressionMethod}`
    throw new Error(
      `The entry ${JSON.stringify(name)} is compressed with ${used}. ` +
        'Only stored and deflated entries can be read: pack it again with ortserve, or unpack it and serve the folder.',
    )
  }
  const mode = entry.externalFileAttributes >>> 16
  const type = mode & unixType.mask
  const isPlain = type === 0 || type === unixType.file || type === unixType.folder
  const plainKind = /[/\\]$/.test(name) || type === unixType.folder ? 'folder' : 'file'
  const otherKind = type === unixType.link ? 'link' : 'device'
  return { name, kind: isPlain ? plainKind : otherKind, size: entry.uncompressedSize, mode }
}

/** yauzl's own streams check no checksum, and read in pieces too small for gigabytes of weights. */
async function* contentOf(
  path: string,
  zip: ZipFile,
  entry: Entry,
  name: string,
  target: UnpackTarget,
): AsyncIterable<Buffer> {
  let checksum = 0
  let size = 0
  if (entry.compressedSize > 0) {
    const { fileDataStart: start } = await zip
      .readLocalFileHeaderPromise(entry, { minimal: true })
      .catch(rethrowAsDamage(target))
    const end = start + entry.compressedSize - 1
    const stored = createReadStream(path, { start, end, highWaterMark: chunkBytes })
    const chunkSize = Math.min(chunkBytes, entry.uncompressedSize + 64)
    const chunks: AsyncIterable<Buffer> =
      entry.compressionMethod === method.stored
        ? stored
        : pipeline(stored, createInflateRaw({ chunkSize }), () => {})
    for await (const chunk of chunks) {
      size += chunk.length
      if (size > entry.uncompressedSize) break
      checksum = crc32(chunk, checksum)
      yield chunk
    }
  }
  const quoted = JSON.stringify(name)
  if (size !== entry.uncompressedSize) throw target.damaged(`${quoted} is not of its stated size`)
  if (checksum !== entry.crc32) throw target.damaged(`${quoted} fails its checksum`)
}

/**
 * Reads a zip's records from a file that the caller closes. yauzl's own reader hands any offset
 * to Node, and a damaged one then throws where nothing can catch it, which ends the process.
 */
class ZipReader extends yauzl.RandomAccessReader {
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

export async function writeZip(
  path: string,
  compress: boolean,
  { manifestPath, manifest, files, signal }: Packing,
): Promise<void> {
  const { default: yazl } = await import('yazl')
  const file = await open(path, 'wx')
  const zip = new yazl.ZipFile()
  // yazl reports a file that it cannot read on itself, and leaves its output open.
  const output = zip.outputStream.pipe(new PassThrough())
  zip.on('error', (error: Error) => output.destroy(error))
  try {
    zip.addBuffer(Buffer.from(manifest), manifestPath, { compress })
    for (const [name, source] of files) zip.addFile(source, name, { compress })
    zip.end()
    await pipelineAsync(output, file.createWriteStream({ flush: true }), { signal })
  } finally {
    await file.close()
  }
}
