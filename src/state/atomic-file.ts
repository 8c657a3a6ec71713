import { mkdir, open, rename } from 'node:fs/promises'
import { dirname } from 'node:path'

/** After a crash, the file is either as it was or as written. Only this user can read it. */
export async function writeAtomically(path: string, text: string): Promise<void> {
  const draft = `${path}.draft`
  await mkdir(dirname(path), { recursive: true })
  const file = await open(draft, 'w', 0o600)
  try {
    await file.writeFile(text)
    await file.sync()
  } finally {
    await file.close()
  }
  await rename(draft, path)
  // Windows cannot open a folder, and needs no help to keep the new name.
  if (process.platform === 'win32') return
  const folder = await open(dirname(path), 'r')
  await folder.sync().finally(() => folder.close())
}
