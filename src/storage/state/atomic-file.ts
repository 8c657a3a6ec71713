import { mkdir, open, rename, rm } from 'node:fs/promises'
import { dirname } from 'node:path'

/** After a crash or a failure, the file is either as it was or as written. Only this user can read it. */
export async function writeAtomically(path: string, text: string): Promise<void> {
  const draft = `${path}.draft`
  await mkdir(dirname(path), { recursive: true })
  const file = await open(draft, 'w', 0o600)
  try {
    await file
      .writeFile(text)
      .then(() => file.sync())
      .finally(() => file.close())
    await rename(draft, path)
  } finally {
    await rm(draft, { force: true })
  }
  // Windows cannot open a folder, and needs no help to keep the new name.
  if (process.platform === 'win32') return
  const folder = await open(dirname(path), 'r')
  await folder.sync().finally(() => folder.close())
}
