// Lists the files of a folder, or those that `--extra-files` names.
import { readdir } from 'node:fs/promises'
import { basename, join, parse, resolve, sep } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { isHiddenOrCache, isKeyFileName, isMacMetadata } from '../../base/formats/paths.js'
import { isFolder, resolveLinks, statIfPresent } from '../../base/system/files.js'

/** Files by the name that each will have in an archive or a folder. Values are paths on disk. */
export class FileList extends Map<string, string> {
  /** Adding one file twice is harmless; two files under one name are a usage error. */
  async add(name: string, path: string): Promise<void> {
    if (await isKeyFile(path)) {
      const fix = "Leave it out. If it is not a server's key file, give it another name."
      throw new ServeError('USAGE', `${path} would put a server's keys into the model's files`, fix)
    }
    const earlier = this.get(name)
    if (earlier !== undefined && (await resolveLinks(earlier)) !== (await resolveLinks(path))) {
      throw new ServeError(
        'USAGE',
        `Two files would both be named ${name}: ${earlier} and ${path}`,
        'Rename one, or move it into a subfolder of a folder that you give to --extra-files.',
      )
    }
    this.set(name, path)
  }
}

/** A link may lead to it under another name. */
async function isKeyFile(path: string): Promise<boolean> {
  const target = await resolveLinks(path).catch(() => path)
  return [path, target].some((it) => isKeyFileName(basename(it)))
}

/** The files below `folder`, following links, without hidden folders, caches and key files. */
export async function listFolder(folder: string, depth = Infinity): Promise<FileList> {
  const files = new FileList()
  async function visit(path: string, prefix: string, above: readonly string[]): Promise<void> {
    const real = await resolveLinks(path)
    if (above.includes(real)) return
    const entries = await readdir(path, { withFileTypes: true })
    for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
      const { name } = entry
      if (isMacMetadata(name)) continue
      const child = join(path, name)
      const kind = entry.isSymbolicLink() ? await statIfPresent(child) : entry
      const holdsKeys = entry.isSymbolicLink() ? await isKeyFile(child) : isKeyFileName(name)
      if (kind?.isFile() && !holdsKeys) files.set(prefix + name, child)
      if (kind?.isDirectory() && !isHiddenOrCache(name) && above.length < depth) {
        await visit(child, `${prefix}${name}/`, [...above, real])
      }
    }
  }
  await visit(folder, '', [])
  return files
}

/** What `--extra-files` names: files and globs go to the root, and so do a folder's contents. */
export async function listExtraFiles(patterns: readonly string[]): Promise<FileList> {
  const files = new FileList()
  for (const pattern of patterns) {
    const matches = await expandGlob(pattern)
    if (matches.length === 0) {
      throw new ServeError(
        'USAGE',
        `--extra-files: nothing found at ${pattern}`,
        'Give files, folders or globs, with commas between them.',
      )
    }
    for (const match of matches) {
      const path = resolve(match)
      const stats = await statIfPresent(path)
      const isLeftOut = path !== resolve(pattern) && (await isKeyFile(path))
      if (stats?.isFile() && !isLeftOut) await files.add(basename(path), path)
      if (!stats?.isDirectory()) continue
      for (const [name, file] of await listFolder(path)) await files.add(name, file)
    }
  }
  return files
}

/**
 * The paths that match a shell pattern with `*`, `?` and `[...]`. A path that exists is
 * taken as it is. tinyglobby hangs on some malformed patterns, and Node 20 has no glob.
 */
export async function expandGlob(pattern: string): Promise<string[]> {
  if (await statIfPresent(pattern)) return [pattern]
  const { root } = parse(pattern)
  let paths = [root || '.']
  for (const part of pattern.slice(root.length).split(sep === '/' ? '/' : /[/\\]/)) {
    paths = (await Promise.all(paths.map((path) => expandPart(path, part)))).flat()
  }
  return paths
}

async function expandPart(folder: string, part: string): Promise<string[]> {
  if (!(await isFolder(folder))) return []
  if (await statIfPresent(join(folder, part))) return [join(folder, part)]
  const matcher = toRegExp(part)
  return (await readdir(folder))
    .filter((name) => matcher?.test(name) && (part.startsWith('.') || !name.startsWith('.')))
    .sort()
    .map((name) => join(folder, name))
}

/** Undefined for a part that can match nothing, such as the range `[z-a]`. */
function toRegExp(part: string): RegExp | undefined {
  const pieces = ['']
  for (const [token, negation, members] of part.matchAll(/\[(!?)([^\]]{1,255})\]|./gs)) {
    if (token === '*') pieces.push('')
    else pieces.push(pieces.pop() + toSource(token, negation, members))
  }
  const [first, ...others] = pieces
  const last = others.pop()
  // A piece between stars takes its first match for good, or many stars would backtrack for ever.
  const middle = others.filter(Boolean).map((piece, at) => `(?=(.*?${piece}))\\${at + 1}`)
  try {
    return new RegExp(`^${first}${middle.join('')}${last === undefined ? '' : `.*${last}`}$`, 's')
  } catch {
    return undefined
  }
}

function toSource(token: string, negation = '', members?: string): string {
  if (members !== undefined) return `[${negation && '^'}${members.replace(/[\\^]/g, '\\$&')}]`
  return token === '?' ? '.' : token.replace(/\W/, '\\$&')
}
