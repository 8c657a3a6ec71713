import { randomUUID } from 'node:crypto'
import { copyFile, mkdir, rename, rm, writeFile } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { messageOf, ServeError } from '../core/errors.js'
import { type ArchiveRequest, gatherContents } from './contents.js'
import { type ArchiveFormat, archiveExtensions, type Packing } from './formats.js'
import { formatManifest, manifestPath } from './manifest.js'
import { isFile, isFolder, isInside, statIfPresent } from './paths.js'

export interface WriteOptions {
  readonly format: ArchiveFormat
  readonly exportPath: string
  /** Replace an archive of the same name. */
  readonly force: boolean
  readonly signal?: AbortSignal | undefined
}

/** Writes an archive whole or not at all, and resolves with its path. */
export async function writeArchive(
  request: ArchiveRequest,
  options: WriteOptions,
): Promise<string> {
  const { format, exportPath, signal } = options
  const { manifest, files } = await gatherContents(request)
  const output = resolve(exportPath, request.modelName + archiveExtensions[format])
  await requireReplaceable(output, options)
  // With `--extra-files .`, the last run's output would otherwise end up inside this one.
  for (const [name, path] of files) {
    const isOwnOutput = resolve(path) === output || isInside(output, resolve(path))
    if (isOwnOutput && name.split('/').includes(basename(output))) files.delete(name)
  }

  const packing = { manifest: formatManifest(manifest, new Date()), files, signal }
  const partial = join(dirname(output), `.${randomUUID()}.partial`)
  try {
    await mkdir(dirname(output), { recursive: true })
    if (format === 'no-archive') {
      await writeFolder(partial, packing)
    } else if (format === 'tgz') {
      const { writeTarGz } = await import('./write-tar.js')
      await writeTarGz(partial, request.modelName, packing)
    } else {
      const { writeZip } = await import('./write-zip.js')
      await writeZip(partial, format === 'default', packing)
    }
    await moveIntoPlace(partial, output)
    return output
  } catch (error) {
    await rm(partial, { recursive: true, force: true }).catch(() => {})
    if (signal?.aborted) throw new ServeError('CANCELLED', `Stopped before ${output} was written`)
    throw new ServeError('INTERNAL', `Cannot write ${output}`, messageOf(error))
  }
}

async function requireReplaceable(output: string, { force, format }: WriteOptions): Promise<void> {
  const existing = await statIfPresent(output)
  if (existing === undefined) return
  // --force must never cost someone the folder of sources that has the model's name.
  const isArchive =
    format === 'no-archive' ? await isFile(join(output, manifestPath)) : existing.isFile()
  if (isArchive && force) return
  throw new ServeError(
    'CONFLICT',
    isArchive ? `${output} already exists` : `${output} already exists, and is not an archive`,
    `${isArchive ? 'Replace it with --force' : 'Move it away'}, or choose another --export-path.`,
  )
}

async function writeFolder(folder: string, { manifest, files, signal }: Packing): Promise<void> {
  await mkdir(dirname(join(folder, manifestPath)), { recursive: true })
  await writeFile(join(folder, manifestPath), manifest)
  for (const [name, path] of files) {
    signal?.throwIfAborted()
    await mkdir(dirname(join(folder, name)), { recursive: true })
    await copyFile(path, join(folder, name))
  }
}

/** A rename replaces a file in one step, but not a folder. */
async function moveIntoPlace(partial: string, output: string): Promise<void> {
  if (!(await isFolder(output))) return rename(partial, output)
  const replaced = `${partial}.replaced`
  await rename(output, replaced)
  await rename(partial, output).catch(async (error: unknown) => {
    await rename(replaced, output)
    throw error
  })
  await rm(replaced, { recursive: true })
}
