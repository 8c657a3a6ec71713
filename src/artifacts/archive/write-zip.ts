import { open } from 'node:fs/promises'
import { PassThrough } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import yazl from 'yazl'
import type { Packing } from './formats.js'

export async function writeZip(
  path: string,
  compress: boolean,
  { manifestPath, manifest, files, signal }: Packing,
): Promise<void> {
  const file = await open(path, 'wx')
  const zip = new yazl.ZipFile()
  // yazl reports a file that it cannot read on itself, and leaves its output open.
  const output = zip.outputStream.pipe(new PassThrough())
  zip.on('error', (error: Error) => output.destroy(error))
  try {
    zip.addBuffer(Buffer.from(manifest), manifestPath, { compress })
    for (const [name, source] of files) zip.addFile(source, name, { compress })
    zip.end()
    await pipeline(output, file.createWriteStream({ flush: true }), { signal })
  } finally {
    await file.close()
  }
}
