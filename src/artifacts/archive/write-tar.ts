import { createReadStream } from 'node:fs'
import { open, stat } from 'node:fs/promises'
import { pipeline } from 'node:stream/promises'
import { createGzip } from 'node:zlib'
import { Header, Pax } from 'tar'
import type { Packing } from './formats.js'
import { chunkBytes } from './unpack-target.js'

const blockBytes = 512

/** Writes everything under `topFolder`, which TorchServe drops when it unpacks. */
export async function writeTarGz(path: string, topFolder: string, packing: Packing): Promise<void> {
  const file = await open(path, 'wx')
  await pipeline(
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
