import { copyFile, mkdir, writeFile } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { type ArchiveRequest, gatherContents } from './contents.js'
import { type ArchiveFormat, archiveExtensions, type Packing } from './formats.js'
import { formatManifest, manifestPath } from './manifest.js'
import { dropOwnOutput, type OutputOptions, requireReplaceable, writeWhole } from './output.js'

/** Writes an archive whole or not at all, and resolves with its path. */
export async function writeArchive(
  request: ArchiveRequest,
  { format, exportPath, force, signal }: OutputOptions & { readonly format: ArchiveFormat },
): Promise<string> {
  const { manifest, files } = await gatherContents(request)
  const output = resolve(exportPath, request.modelName + archiveExtensions[format])
  await requireReplaceable(output, format === 'no-archive' ? 'folder' : 'file', force)
  dropOwnOutput(files, output)

  const packing = { manifestPath, manifest: formatManifest(manifest, new Date()), files, signal }
  await writeWhole(output, signal, async (partial) => {
    if (format === 'no-archive') return writeFolder(partial, packing)
    if (format === 'tgz')
      return (await import('./write-tar.js')).writeTarGz(partial, request.modelName, packing)
    return (await import('./write-zip.js')).writeZip(partial, format === 'default', packing)
  })
  return output
}

export async function writeFolder(folder: string, packing: Packing): Promise<void> {
  await mkdir(dirname(join(folder, packing.manifestPath)), { recursive: true })
  await writeFile(join(folder, packing.manifestPath), packing.manifest)
  await copyFiles(packing.files, folder, packing.signal)
}

export async function copyFiles(
  files: Iterable<readonly [name: string, path: string]>,
  folder: string,
  signal?: AbortSignal,
): Promise<void> {
  for (const [name, path] of files) {
    signal?.throwIfAborted()
    await mkdir(dirname(join(folder, name)), { recursive: true })
    await copyFile(path, join(folder, name))
  }
}
