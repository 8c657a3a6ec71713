import { readdir } from 'node:fs/promises'
import { join, parse, sep } from 'node:path'
import { isFolder, statIfPresent } from './paths.js'

/**
 * The paths that match a shell pattern with `*`, `?` and `[...]`. A path that exists is
 * taken as it is. Node has no glob of its own before version 22.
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
