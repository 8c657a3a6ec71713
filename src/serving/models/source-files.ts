// The files that a user edits, as opposed to the links and copies that a model is served from.
import { copyFile, link, mkdir, readdir, rm, symlink } from 'node:fs/promises'
import { basename, join, relative, sep } from 'node:path'
import { isRecord } from '../../base/core/collections.js'
import type { Logger, LogMethod } from '../../base/core/logger.js'
import type { ModelPackage, Scratch } from '../../base/core/model-package.js'
import { isHiddenOrCache, isInside } from '../../base/formats/paths.js'
import { placeInScript, readTraceback } from '../../base/formats/stack.js'
import { isFile, resolveLinks, statIfPresent } from '../../base/system/files.js'

/** Set with `serve --watch`. */
export interface WatchSettings {
  /** The folders that the server writes to, which may lie inside a model's. */
  readonly ignored: readonly string[]
}

/** The user's own path of a file in the model's `directory`. */
export function originOf(
  { directory, origin }: Pick<ModelPackage, 'directory' | 'origin'>,
  path: string,
): string {
  return origin?.files.get(relative(directory, path).replaceAll(sep, '/')) ?? path
}

/** Adds the user's file and line to each record that has a stack trace. */
export function withPlaces(logger: Logger, files: ModelPackage): Logger {
  const ownPath = (file: string): string | undefined =>
    isInside(files.directory, file) && !/[/\\]site-packages[/\\]/.test(file)
      ? originOf(files, file)
      : undefined
  const method =
    (level: keyof Logger): LogMethod =>
    (fields: string | object, message?: string): void => {
      if (typeof fields === 'string') logger[level](fields)
      else if (isRecord(fields) && typeof fields.stack === 'string') {
        const { stack, place = placeInScript(stack) } = readTraceback(fields.stack, ownPath)
        logger[level]({ ...fields, stack }, place ? `${message} (at ${place})` : message)
      } else logger[level](fields, message)
    }
  return {
    debug: method('debug'),
    info: method('info'),
    warn: method('warn'),
    error: method('error'),
  }
}

/** What marks a folder of installed packages. */
const environmentMarks = ['pyvenv.cfg', 'conda-meta']

/** The files below `folder` whose names match, without installed packages, caches and hidden files. */
export async function listSources(
  folder: string,
  pattern: RegExp,
  { ignored }: WatchSettings,
): Promise<string[]> {
  const found: string[] = []
  const seen = new Set(await Promise.all(ignored.map((it) => resolveLinks(it).catch(() => it))))
  async function visit(path: string): Promise<void> {
    // Anything may be renamed or removed meanwhile.
    const entries = await readdir(path, { withFileTypes: true }).catch(() => [])
    if (path !== folder && entries.some(({ name }) => environmentMarks.includes(name))) return
    for (const entry of entries) {
      if (isHiddenOrCache(entry.name) || entry.name === 'node_modules') continue
      const child = join(path, entry.name)
      const kind = entry.isSymbolicLink() ? await statIfPresent(child).catch(() => {}) : entry
      if (kind?.isFile() && pattern.test(entry.name)) found.push(child)
      if (kind?.isDirectory() && (await isNew(child))) await visit(child)
    }
  }
  async function isNew(path: string): Promise<boolean> {
    const real = await resolveLinks(path).catch(() => path)
    return !seen.has(real) && Boolean(seen.add(real))
  }
  await isNew(folder)
  await visit(folder)
  return found
}

/**
 * Python reads its files whenever a worker starts. So while they are being edited, each load gets
 * its own copy of the code and the config, with links to the rest. The result owns `files`.
 */
export async function withCopiedSources(
  files: ModelPackage,
  scratch: Scratch,
  settings: WatchSettings,
): Promise<ModelPackage> {
  const { directory: from, configFile, origin } = files
  // The folder of a bare model may hold anything.
  if (files.isBare && origin === undefined) return files
  const sources = new Set(await listSources(from, /\.py$/, settings))
  if (configFile !== undefined && isInside(from, configFile)) sources.add(configFile)
  const directory = await scratch.makeFolder()
  const remove = (): Promise<void> => rm(directory, { recursive: true, force: true })
  const moved = (path: string): string => join(directory, relative(from, path))
  async function lay(path: string): Promise<void> {
    const copy = moved(path)
    if (sources.has(path)) return copyFile(path, copy)
    if (path === from || [...sources].some((it) => isInside(path, it))) {
      await mkdir(copy, { recursive: true })
      for (const name of await readdir(path)) await lay(join(path, name))
    } else if (await isFile(path)) {
      // ONNX Runtime rejects a data file that is a symbolic link to another folder.
      await resolveLinks(path)
        .then((real) => link(real, copy))
        .catch(() => symlink(path, copy))
    } else if (basename(path) !== '__pycache__') await symlink(path, copy, 'junction')
  }
  await lay(from).catch(async (error: unknown) => {
    await remove()
    throw error
  })
  const movedIfOwn = (path: string | undefined) =>
    path !== undefined && isInside(from, path) ? moved(path) : path
  const names = [...sources].map(
    (path) => [relative(from, path).replaceAll(sep, '/'), path] as const,
  )
  return {
    ...files,
    directory,
    modelFile: movedIfOwn(files.modelFile),
    configFile: movedIfOwn(configFile),
    origin: origin ?? { directory: from, files: new Map(names) },
    release: (options) => remove().finally(() => files.release(options)),
  }
}
