import { isUtf8 } from 'node:buffer'
import { createReadStream } from 'node:fs'
import { open } from 'node:fs/promises'
import { pipeline } from 'node:stream'
import { text } from 'node:stream/consumers'
import { crc32, createInflateRaw } from 'node:zlib'
import yauzl, { type Entry, type ZipFile } from 'yauzl'
import { messageOf, systemCodeOf } from '../../base/core/errors.js'
import {
  chunkBytes,
  damagedArchive,
  type EntryHeader,
  longestName,
  truncatedArchive,
  type UnpackTarget,
} from './unpack-target.js'
import { ZipReader } from './zip-reader.js'

const method = { stored: 0, deflated: 8 }
const otherMethods = new Map([
  [9, 'Deflate64, which Windows Explorer uses for large files'],
  [12, 'bzip2'],
  [14, 'LZMA'],
  [93, 'Zstandard'],
  [95, 'xz'],
  [98, 'PPMd'],
])
const unixType = { mask: 0o170000, file: 0o100000, folder: 0o040000, link: 0o120000 }

export async function unpackZip(path: string, size: number, target: UnpackTarget): Promise<void> {
  const file = await open(path)
  try {
    const options = { autoClose: false, decodeStrings: false }
    const zip = await yauzl
      .fromRandomAccessReaderPromise(new ZipReader(file.fd, size), size, options)
      .catch(throwAsDamage)
    // The directory is checked whole first, so that a refused archive costs no unpacking.
    target.requireFewEntries(zip.entryCount)
    const admitted = []
    let unclaimedBytes = size
    for await (const entry of entriesOf(zip)) {
      const header = headerOf(entry)
      const destination = target.admit(header)
      // Entries that share their bytes would each be inflated in full.
      unclaimedBytes -= entry.compressedSize
      if (unclaimedBytes < 0) throw damagedArchive('its entries overlap')
      if (destination !== undefined) admitted.push({ entry, header, destination })
    }
    for (const { entry, header, destination } of admitted) {
      const content = contentOf(path, zip, entry, header.name)
      if (header.kind !== 'link') await target.write(destination, header, content)
      else if (header.size > longestName) throw damagedArchive('a link in it has no valid target')
      else target.addSymbolicLink(header.name, await text(content))
    }
  } finally {
    await file.close()
  }
}

async function* entriesOf(zip: ZipFile): AsyncIterable<Entry> {
  try {
    yield* zip.eachEntry()
  } catch (error) {
    throwAsDamage(error)
  }
}

function throwAsDamage(error: unknown): never {
  if (systemCodeOf(error) !== undefined) throw error
  // A zip keeps its directory at the end, so that is what a cut removes.
  const lacksDirectory = /end of central directory record|comment length/i.test(messageOf(error))
  throw lacksDirectory ? new Error(truncatedArchive) : damagedArchive(messageOf(error))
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
): AsyncIterable<Buffer> {
  let checksum = 0
  let size = 0
  if (entry.compressedSize > 0) {
    const { fileDataStart: start } = await zip
      .readLocalFileHeaderPromise(entry, { minimal: true })
      .catch(throwAsDamage)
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
  if (size !== entry.uncompressedSize) throw damagedArchive(`${quoted} is not of its stated size`)
  if (checksum !== entry.crc32) throw damagedArchive(`${quoted} fails its checksum`)
}
