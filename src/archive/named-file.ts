import { readdir } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { didYouMean } from '../formats/suggest.js'
import { isFile } from './paths.js'

/** The file that a manifest names. Finder writes "é" as two characters, and editors as one. */
export async function findNamed(folder: string, name: string): Promise<string | undefined> {
  for (const spelling of new Set([name, name.normalize('NFC'), name.normalize('NFD')])) {
    if (await isFile(join(folder, spelling))) return join(folder, spelling)
  }
  return undefined
}

/** Sentences to append to a message about a missing file, or nothing. */
export async function hintAtMissing(folder: string, name: string): Promise<string> {
  if (/\P{ASCII}/u.test(name)) {
    return (
      ' Some zip tools, such as Windows Explorer, garble names that are not ASCII: rename the ' +
      'file, or pack it with ortserve.'
    )
  }
  return didYouMean(basename(name), await readdir(join(folder, dirname(name))).catch(() => []))
}
