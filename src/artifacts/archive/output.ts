import { randomUUID } from 'node:crypto'
import { mkdir, rename, rm } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { isInside } from '../../base/formats/paths.js'
import type { FileList } from './file-list.js'
import { manifestPath } from './manifest.js'
import { isFile, isFolder, statIfPresent } from './paths.js'

export interface OutputOptions {
  readonly exportPath: string
  /** Replace an archive of the same name. */
  readonly force: boolean
  readonly signal?: AbortSignal | undefined
}

export async function requireReplaceable(
  output: string,
  kind: 'file' | 'folder',
  force: boolean,
): Promise<void> {
  const existing = await statIfPresent(output)
  if (existing === undefined) return
  // --force must never cost someone the folder of sources that has the model's name.
  const isArchive = kind === 'folder' ? await isFile(join(output, manifestPath)) : existing.isFile()
  if (isArchive && force) return
  throw new ServeError(
    'CONFLICT',
    isArchive ? `${output} already exists` : `${output} already exists, and is not an archive`,
    `${isArchive ? 'Replace it with --force' : 'Move it away'}, or choose another --export-path.`,
  )
}

/** With `--extra-files .`, the last run's output would otherwise end up inside this one. */
export function dropOwnOutput(files: FileList, output: string): void {
  for (const [name, path] of files) {
    const isOwnOutput = resolve(path) === output || isInside(output, resolve(path))
    if (isOwnOutput && name.split('/').includes(basename(output))) files.delete(name)
  }
}

/** What `write` makes at the path that it is given appears at `output` whole, or not at all. */
export async function writeWhole(
  output: string,
  signal: AbortSignal | undefined,
  write: (partial: string) => Promise<void>,
): Promise<void> {
  const partial = join(dirname(output), `.${randomUUID()}.partial`)
  try {
    await mkdir(dirname(output), { recursive: true })
    await write(partial)
    await moveIntoPlace(partial, output)
  } catch (error) {
    await rm(partial, { recursive: true, force: true }).catch(() => {})
    if (signal?.aborted) throw new ServeError('CANCELLED', `Stopped before ${output} was written`)
    throw new ServeError('INTERNAL', `Cannot write ${output}`, messageOf(error))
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
