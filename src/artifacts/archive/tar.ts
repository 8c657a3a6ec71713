// Reads and writes tar files.
import { createReadStream } from 'node:fs'
import { open, stat } from 'node:fs/promises'
import { pipeline } from 'node:stream'
import { pipeline as pipelineAsync } from 'node:stream/promises'
import { createGunzip, createGzip } from 'node:zlib'
import { Header, Parser, Pax, type ReadEntry } from 'tar'
import { chunkBytes } from '../../base/system/files.js'
import type { EntryHeader, UnpackTarget } from './unpack.js'
import type { Packing } from './write.js'

/** An entry's header, followed by the pieces of its content. */
type Token = (EntryHeader & Pick<ReadEntry, 'type' | 'linkpath'>) | Buffer

/** Headers and padding are inflated too, and no entry's size counts them. */
const overhead = { perEntry: 4096, once: 64 * 2 ** 20 }

const kinds: Readonly<Record<string, EntryHeader['kind']>> = {
  File: 'file',
  OldFile: 'file',
  ContiguousFile: 'file',
  Directory: 'folder',
  Link: 'link',
  SymbolicLink: 'link',
}

export async function unpackTar(
  path: string,
  isGzipped: boolean,
  target: UnpackTarget,
): Promise<void> {
  const file = createReadStream(path, { highWaterMark: chunkBytes })
  // tar's own gunzip would run on the event loop.
  const chunks = isGzipped
    ? pipeline(file, createGunzip({ chunkSize: chunkBytes }), () => {})
    : file
  const tokens = tokensOf(chunks, target)

  async function* nextContent(size: number): AsyncIterable<Buffer> {
    for (let left = size; left > 0; ) {
      const { value } = await tokens.next()
      if (!Buffer.isBuffer(value)) throw target.truncated()
      left -= value.length
      yield value
    }
  }

  for await (const token of tokens) {
    // Content reaches this loop only when its entry was skipped.
    if (Buffer.isBuffer(token)) continue
    const destination = target.admit(token)
    if (destination === undefined) continue
    const { name, type, linkpath = '' } = token
    if (type === 'Link') await target.addHardLink(name, linkpath)
    else if (type === 'SymbolicLink') target.addSymbolicLink(name, linkpath)
    else await target.write(destination, token, nextContent(token.size))
  }
}

/** Feeds the parser one chunk at a time, so that memory holds no more than that chunk's tokens. */
async function* tokensOf(
  chunks: AsyncIterable<Buffer>,
  target: UnpackTarget,
): AsyncGenerator<Token, undefined> {
  const parsed: (Token | Error)[] = []
  let hasBegun = false
  let hasEnded = false
  let bytesLeft = overhead.once
  const parser = new Parser({ strict: true, brotli: false, zstd: false })
    .on('entry', (entry: ReadEntry) => {
      const kind = kinds[entry.type] ?? 'device'
      bytesLeft += entry.size + overhead.perEntry
      const { path: name, size, mode = 0, type, linkpath } = entry
      parsed.push({ name, kind, size, mode, type, linkpath })
      entry.on('data', (piece) => parsed.push(piece))
    })
    .on('ignoredEntry', ({ path, type }: ReadEntry) => {
      parsed.push(new Error(`The entry ${JSON.stringify(path)} is a ${type}, not a plain file.`))
    })
    .on('error', (error: Error) => parsed.push(error))
    .on('eof', () => {
      hasEnded = true
    })

  for await (const chunk of chunks) {
    target.rules.signal?.throwIfAborted()
    // The parser would inflate a second layer all at once, in memory.
    if (!hasBegun && chunk[0] === 0x1f) throw target.damaged('it is compressed twice')
    if (!hasBegun && !startsAsTar(chunk)) {
      throw new Error('It is a gzip of one file, not a tar.gz. Unpack it with gunzip.')
    }
    hasBegun = true
    // Reading goes on after the last entry, because gzip's checksum comes at the very end.
    if (!hasEnded) parser.write(chunk)
    for (const token of parsed.splice(0)) {
      if (token instanceof Error) throw token
      yield token
    }
    bytesLeft -= chunk.length
    if (bytesLeft < 0) throw target.damaged('most of it belongs to no entry')
  }
  if (!hasEnded) throw target.truncated()
  return undefined
}

function startsAsTar(chunk: Buffer): boolean {
  try {
    const { cksumValid, nullBlock } = new Header(chunk)
    return cksumValid || nullBlock
  } catch {
    // Too short to tell: a cut archive is reported as such.
    return true
  }
}

const blockBytes = 512

/** Writes everything under `topFolder`, which TorchServe drops when it unpacks. */
export async function writeTarGz(path: string, topFolder: string, packing: Packing): Promise<void> {
  const file = await open(path, 'wx')
  await pipelineAsync(
    blocksOf(topFolder, packing),
    createGzip({ chunkSize: chunkBytes }),
    file.createWriteStream({ flush: true }),
    { signal: packing.signal },
  )
}

/** tar's own packer can neither rename a file nor store a hard-linked one twice. */
async function* blocksOf(topFolder: string, packing: Packing): AsyncIterable<Buffer> {
  const { manifestPath, manifest, files } = packing
  const text = Buffer.from(manifest)
  yield* entry(`${topFolder}/${manifestPath}`, text.length, 0o644, new Date(), [text])
  for (const [name, source] of files) {
    const { size, mode, mtime } = await stat(source)
    yield* entry(`${topFolder}/${name}`, size, mode & 0o777, mtime, contentOf(source))
  }
  yield Buffer.alloc(2 * blockBytes)
}

async function* contentOf(path: string): AsyncIterable<Buffer> {
  yield* createReadStream(path, { highWaterMark: chunkBytes })
}

async function* entry(
  path: string,
  size: number,
  mode: number,
  mtime: Date,
  content: AsyncIterable<Buffer> | Iterable<Buffer>,
): AsyncIterable<Buffer> {
  const header = Buffer.alloc(blockBytes)
  const needsPax = new Header({ path, size, mode, mtime, type: 'File' }).encode(header)
  if (needsPax) yield new Pax({ path, size, mtime }).encode()
  yield header
  let written = 0
  for await (const chunk of content) {
    written += chunk.length
    yield chunk
  }
  if (written !== size) throw new Error(`${path} changed while it was being read`)
  yield Buffer.alloc((blockBytes - (size % blockBytes)) % blockBytes)
}
